"""Keys that are each sound, but make no sense together or beside a trained model."""

from cfg_guidance.components.catalogue import Keys
from cfg_guidance.components.component import Component
from cfg_guidance.errors import UserError
from cfg_guidance.networks.architecture import Architecture
from cfg_guidance.runtime.fields import Location
from cfg_guidance.runtime.spelling import is_under, spell
from cfg_guidance.settings.schema import MOST_CELLS, Schema
from cfg_guidance.store.records import CheckpointRecord

MOST_SCORINGS = 1000


def refuse_senseless(schema: Schema, keys: Keys, model: Component | None, *, runs: int) -> None:
    """`keys` are this command's."""
    if (cells := runs * len(schema.w) * len(schema.T) * len(schema.seed)) > MOST_CELLS:
        raise UserError(f"p_uncond, w, T and seed make {cells:,} cells, and the limit is {MOST_CELLS:,}. Give fewer")
    if schema.train.score_every and schema.train.steps > MOST_SCORINGS * schema.train.score_every:
        raise UserError(
            f"train.score_every={schema.train.score_every} would score and keep more than {MOST_SCORINGS:,} "
            "checkpoints. Give a larger number of steps between them"
        )
    if "train.keep_at" in keys and (last := max(schema.train.keep_at or [0])) > schema.train.steps:
        raise UserError(f"train.keep_at={last} is past the end of training, which is train.steps={schema.train.steps}")
    if schema.checkpoint and "p_uncond" in keys:
        raise UserError("checkpoint= and p_uncond= both name a model. Leave one out")
    has_variant = any(is_under(key, ["interval", "apg", "rescale", "guided_channels"]) for key in keys)
    if schema.compose and has_variant and not any(schema.w):
        raise UserError("interval, apg, rescale and guided_channels act on w, which for compose= is 0. Add w=")
    if model and model.name == "unet" and "model.attention" in keys:  # An experiment's own may be for larger images.
        sizes = Architecture.checked(model.parameters, "model.")
        sides = [schema.data.resolution >> level for level in range(len(sizes.multipliers))]
        if not set(sizes.attention) <= set(sides):
            raise UserError(f"model.attention={spell(sizes.attention)} should be among the levels' {spell(sides)}")


def refuse_other_than_a_folder_name(name: str) -> None:
    if name.lower() in ("", "cache") or name.startswith(".") or "/" in name or not name.isprintable():
        raise UserError(f"name={name} should be a plain folder name, without / or a leading dot, and not 'cache'")


def contradictions(record: CheckpointRecord, keys: Keys) -> tuple[str, str] | None:
    """How the model was trained, and what the keys say in place of that."""
    then = record.as_keys()
    if keys.get("experiment", record.experiment) != record.experiment:  # The rest follows from it.
        keys = {"experiment": keys["experiment"]}
    trained = [
        key
        for key in keys
        if (key in then or is_under(key, ["model", "objective", "optimizer"])) and key not in ("p_uncond", "init")
    ]
    changed = [key for key in trained if keys[key] not in (then.get(key), "auto") and "${" not in str(keys[key])]
    old, new = (" ".join(f"{key}={spell(values.get(key))}" for key in changed) for values in (then, keys))
    return (old, new) if changed else None


def refuse_contradictions(source: Location, record: CheckpointRecord, keys: Keys) -> None:
    """A verb that uses a model as it is may leave its training keys out, but may not give other values."""
    if found := contradictions(record, keys):
        raise UserError(
            f"{source} was trained with {found[0]}, not {found[1]}. Use {found[0]} to go on with it, or train a "
            "model with those settings first"
        )
