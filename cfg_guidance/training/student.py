"""A finished run's student, which is trained as a run of its own in that run's folder."""

from dataclasses import replace

from cfg_guidance.diffusion.objectives.distillation import EXAMPLES_AN_IMAGE
from cfg_guidance.errors import UserError
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.store.records import RunRecord
from cfg_guidance.training.options import StudentOptions
from cfg_guidance.training.run import Training
from cfg_guidance.training.trainer import rate_share

STEP_COST = 5 / 3
"""In steps of the teacher's training: two passes of the teacher come on top of the student's three."""


def refuse_as_teacher(teacher: Training, options: StudentOptions) -> None:
    if teacher.definition.model.name != "unet":
        raise UserError(f"only model=unet can be distilled, and {teacher.run.folder} has {teacher.definition.model}")
    if not teacher.p_uncond:
        raise UserError("a model with p_uncond=0 cannot be guided, so there is nothing to distil. Leave it out")
    if not teacher.options.steps and not options.steps:
        raise UserError("with train.steps=0, the student's steps have no default. Add student.steps=")


def student_of(teacher: Training, weights: Pretrained, options: StudentOptions) -> Training:
    """It goes on with the teacher's data and optimiser, and as many examples in a step."""
    train, model = teacher.options, teacher.definition.model
    last_rate = train.learning_rate * rate_share(max(train.steps, train.warmup, 1), train.warmup, decay=train.decay)
    own = {
        "steps": options.steps_after(train.steps),
        "batch_size": max(1, train.batch_size // EXAMPLES_AN_IMAGE),
        "micro_batch": train.micro_batch and max(1, train.micro_batch // EXAMPLES_AN_IMAGE),
        "learning_rate": options.learning_rate or last_rate,
        "warmup": train.steps // 100,
        "decay": True,
    }
    unused = {"preview_every": 0, "score_every": 0, "keep_at": None, "wandb": None}
    without_dropout = replace(model, parameters=model.parameters | {"dropout": 0.0})
    return replace(
        teacher,
        run=teacher.run.student(train.steps),
        p_uncond=0,
        definition=replace(teacher.definition, model=without_dropout, kind="student"),
        options=train.model_copy(update=own | unused),
        data=replace(teacher.data, reread=False, beside=weights.record),
        init=weights,
        shared_init=None,
        remembered=RunRecord(experiment=teacher.experiment, defaults={"train.steps": own["steps"]}),
    )
