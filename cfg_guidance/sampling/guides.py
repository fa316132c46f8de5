"""The second network of a rule, such as that of classifier guidance or of autoguidance."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from cfg_guidance.components.component import Component
from cfg_guidance.errors import UserError
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.opening import Opener
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.networks.architecture import NetworkKind
from cfg_guidance.runtime.fields import Location
from cfg_guidance.runtime.spelling import spell
from cfg_guidance.store.cells import GuideSummary
from cfg_guidance.store.classes import pair_classes
from cfg_guidance.store.folders import Run, place_of, step_of
from cfg_guidance.store.records import CheckpointRecord


@dataclass(frozen=True)
class Guide:
    path: Location
    model: Pretrained
    summary: GuideSummary


def relative_cost(guide: Guide | None, model: Definition) -> float:
    """Of a pass of the guide, in passes of the model."""
    return guide.model.definition.operations / model.operations if guide else 1


def default_guide(rule: Component, run: Run, step: int) -> Path | None:
    """What a run has of the kind of guide that the rule asks for, unless that is a student."""
    if rule.traits.get("_guide_") == "weaker":
        if not (earlier := [path for path in run.checkpoints("guides") if path < run.guide_path(step)]):
            raise UserError(
                f"{run.folder} has kept no early weights to use as the guide. Add "
                "guide=<an earlier checkpoint or a smaller run>"
            )
        return earlier[0]
    if rule.traits.get("_guide_") == "classifier":
        if not (found := run.classifier.checkpoints()):
            raise UserError(
                f"{run.classifier.folder} has no checkpoint yet. Run `cfg train network=classifier`, or add "
                "guide=<a noisy classifier>"
            )
        return found[0]
    return None


def student_in(run: Run, model: CheckpointRecord) -> Path:
    """The longest training that the student of that checkpoint has finished."""
    student = run.student(model.step)
    final_steps = student.recall().final_steps or []
    if finished := [path for path in student.checkpoints() if step_of(path) in final_steps]:
        return finished[0]
    problem = f"{run.folder} has no finished student at step {model.step:,}"
    if run.checkpoints()[:1] != [run.checkpoint_path(model.step)]:
        raise UserError(f"{problem}, and only a run's last checkpoint can be distilled")
    keys = place_of(run.folder.parent, model.experiment) | {"p_uncond": spell(model.recipe.p_uncond)} | run.varied
    command = shlex.join(["cfg", "train", "network=student", *(f"{key}={value}" for key, value in keys.items())])
    raise UserError(f"{problem}. Run: {command}")


def load_guide(
    rule: Component,
    path: Location | None,
    opener: Opener,
    model: Definition,
    trained: Pretrained | None,
    run: Run | None = None,
) -> Guide | None:
    """`trained` is the model that it guides, unless that is still to be trained, and `run` is that model's."""
    kinds: dict[str | None, NetworkKind] = {"weaker": "unet", "classifier": "classifier", "student": "student"}
    kind = kinds.get(rule.traits.get("_guide_"))
    if kind and not path:
        raise UserError(f"{rule} needs a second network beside checkpoint=. Add guide=<the path of that network>")
    if not path:
        return None
    reading = opener.reading.of_guide().model_copy(update={"resolution": model.image_shape[1]})
    guide = replace(opener, reading=reading).open("guide", path, kind)
    gives_null = guide.definition.classes == 0 < model.classes
    if gives_null and kind:
        raise UserError(f"the guide {path} is unconditional, and {rule} needs the model's classes. Use guidance=cfg")
    if not gives_null and not kind and not rule.given:
        advice = (
            "Add guidance=auto or guidance=classifier" if rule.is_packaged else "Put `_guide_: weaker` in its YAML file"
        )
        raise UserError(f"{rule} takes no guide= but an unconditional network. {advice}")
    if (task := _task(replace(guide.definition, classes=model.classes) if gives_null else guide.definition)) != _task(
        model
    ):
        raise UserError(f"the guide {path} is for {task}, and the model for {_task(model)}")
    name, what = guide.summary.name, f"the guide {path}"
    if trained:
        is_paired = trained.class_names and not gives_null
        if is_paired and pair_classes(trained.classes, guide.classes, what) != list(range(model.classes)):
            raise UserError(f"{what} was trained on other classes than the model, or on another order of them")
        if guide.weights and guide.summary.digest == trained.summary.digest:
            raise UserError(
                f"{what} is the model itself, so it would change nothing. Name a weaker model with guide=, such as an "
                "earlier checkpoint"
            )
        teacher = guide.record.recipe.init if guide.record and kind == "student" else None
        if teacher and teacher.digest != trained.summary.digest:
            raise UserError(f"{what} is the student of {teacher.name}, and the model is {trained.summary.name}")
        if run and guide.record and Path(path).resolve().is_relative_to(run.folder.resolve()):
            # One name for every column of a table.
            name = f"its {'student at' if teacher else 'own'} step {guide.record.step:,}"
    summary = GuideSummary(digest=guide.summary.digest, name=name, code=guide.definition.code, gives_null=gives_null)
    return Guide(path, guide, summary)


def _task(model: Definition) -> str:
    """With what x is, since the two predictions are mixed."""
    encoding = model.encoding
    images = f"{model.classes:,} classes of {'x'.join(map(str, model.image_shape))} images"
    if encoding.is_latent:
        images += f" as latents times {spell([round(each, 4) for each in encoding.scale])}"
    return images + " from 0 to 1" * encoding.unit_range
