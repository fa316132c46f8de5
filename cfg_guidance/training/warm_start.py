"""`init=`: the weights that a run starts from, fitted to its classes."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from torch import Tensor

from cfg_guidance.components.catalogue import PACKAGED
from cfg_guidance.errors import UserError
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.pretrained import LABELS, Pretrained, with_mean_row
from cfg_guidance.runtime.console import say
from cfg_guidance.runtime.spelling import flatten, spell
from cfg_guidance.store.classes import Classes, pair_classes


def check_init(init: Pretrained, wanted: Definition, key: Callable[[str], str], *, null_is_needed: bool) -> None:
    """Refuses weights of another network than the run's, and says which settings would fit."""
    theirs, name = init.definition, f"init= ({init.summary.name})"
    then, now = _as_keys(theirs), _as_keys(wanted)
    if theirs.model.name != wanted.model.name or _function_of(theirs) != _function_of(wanted):
        needed = " ".join(f"{key(each)}={spell(value)}" for each, value in then.items() if value != now.get(each))
        raise UserError(f"{name} is another network than this experiment's. Add {needed}")
    if null_is_needed and not init.has_null:
        raise UserError(f"{name} has never seen the null label. With train.steps=0, use p_uncond=0")


def first_weights(init: Pretrained, classes: Classes, *, as_they_are: bool) -> Mapping[str, Tensor]:
    """A class keeps its row if it has one. Others start as null."""
    count, own = classes.size, init.definition.classes
    # One row more than the classes, in weights that do not name theirs, is by custom the null token.
    null = count if not init.class_names and own == count + 1 else own
    rows = pair_classes(classes, init.classes._replace(size=null), init.summary.name)
    new = rows.count(None)
    if not init.class_names and not new:
        shown = ", ".join((classes.names or [])[:12])
        say(f"{init.summary.name} names no classes, so its rows are taken to be {shown}{' and so on' * (count > 12)}")
    if LABELS not in init.weights:  # Where a classifier or a user's network keeps its classes is not known.
        if own != count or rows != list(range(count)):
            raise UserError(f"init= is a network for other classes than this data's {count:,}. Leave it out")
        return init.weights
    if new and as_they_are:
        raise UserError(f"init= has not learnt {new:,} of this data's classes, so train.steps=0 would score noise")
    if new:
        say(f"{new:,} of {count:,} classes are new to {init.summary.name}, and start as its null label")
    table = init.weights[LABELS]
    if not init.has_null and null == own:  # A p_uncond=0 run's null row is still random.
        table = with_mean_row(table[:-1])
    return dict(init.weights) | {LABELS: table[[null if row is None else row for row in rows] + [null]]}


def _function_of(definition: Definition) -> object:
    """Equal for two definitions in which the same weights compute the same thing."""
    if definition.objective.name == "v_normal":  # Where training draws λ changes nothing that the weights mean.
        definition = replace(definition, objective=PACKAGED.component("objective", "v"))
    if definition.model.name != "unet" or not (blueprint := definition.blueprint):
        return _as_keys(definition)
    heads = [blueprint.heads(block) for block in blueprint.layout.blocks if block.attention]
    network = blueprint.layout, heads, blueprint.model.norm_groups, blueprint.channels
    return network, definition.objective.name, definition.objective.parameters


def _as_keys(definition: Definition) -> dict[str, object]:
    keys: dict[str, object] = {"data.resolution": definition.image_shape[1], "data.channels": definition.image_shape[0]}
    for part in (definition.model, definition.objective):
        keys |= {part.group: part.name} | flatten(part.parameters, f"{part.group}.")
    return {key: value for key, value in keys.items() if key != "model.dropout"}
