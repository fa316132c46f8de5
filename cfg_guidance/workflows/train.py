"""`cfg train`"""

from functools import cache

from cfg_guidance.models.checkpoint import Checkpoint
from cfg_guidance.models.definition import Definition
from cfg_guidance.models.pretrained import Pretrained
from cfg_guidance.runtime import ranks
from cfg_guidance.runtime.device import Hardware
from cfg_guidance.runtime.spelling import is_under, spell
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.store.records import Encoding
from cfg_guidance.training.run import Starts, Training, steps_left
from cfg_guidance.training.runs import find_starts, train_all
from cfg_guidance.training.student import refuse_as_teacher, student_of
from cfg_guidance.training.tracking import require_wandb
from cfg_guidance.workflows.parts import announce, hardware_for, opener_of
from cfg_guidance.workflows.planning.needs import check_training
from cfg_guidance.workflows.planning.progress import TableProgress
from cfg_guidance.workflows.progress import progress_settings, score_step


def run(runs: list[Settings]) -> None:
    hardware = training_hardware(runs)
    announce(runs[0], hardware)
    starts = starts_of(runs)
    ranks.from_first(lambda: _check_needs(runs, starts, hardware))
    train(runs, starts, hardware)


def _check_needs(runs: list[Settings], starts: Starts, hardware: Hardware) -> None:
    check_training(starts, hardware, runs[0].ranks)
    for alike in by_data(runs, starts):
        scoring_while_training(*alike, hardware)


def training_hardware(runs: list[Settings]) -> Hardware:
    """Where the runs differ in precision, it has the machine's own, which is what auto stands for."""
    precisions = {each.train.precision for each in runs}
    return hardware_for(runs[0], precisions.pop() if len(precisions) == 1 else "auto")


def by_data(runs: list[Settings], starts: Starts) -> list[tuple[list[Settings], Starts]]:
    """The runs that have the same images, which are checked and priced together."""
    groups: dict[str, tuple[list[Settings], Starts]] = {}
    for each, training in zip(runs, starts, strict=True):
        own = {key: value for key, value in each.own_keys.items() if is_under(key, ["data"])}
        settings, own_starts = groups.setdefault(spell(sorted(own.items())), ([], {}))
        settings.append(each)
        own_starts[training] = starts[training]
    return list(groups.values())


def check(runs: list[Settings]) -> None:
    """For a later job of a command, whose faults should not wait for the end of the first."""
    starts_of(runs)


def train(runs: list[Settings], starts: Starts, hardware: Hardware, *, wait: bool = False) -> None:
    settings = {each.run: each for each in runs}
    train_all(starts, hardware, lambda run, step: score_step(settings[run], step), wait=wait)
    if teachers := [each for each in starts if settings[each.run].trains_student]:
        students = [_student(each, settings[each.run]) for each in teachers]
        train_all(find_starts(students), hardware, lambda run, step: {}, wait=wait)


def _student(teacher: Training, settings: Settings) -> Training:
    weights = Pretrained.of(Checkpoint.open(teacher.run.checkpoint_path(teacher.options.steps)), settings.catalogue)
    return student_of(teacher, weights, settings.student)


@ranks.alone()
def scoring_while_training(runs: list[Settings], starts: Starts, hardware: Hardware) -> TableProgress | None:
    """The cells of one scoring of each run that has any. Making them checks all that they need."""
    scored = {training: each for each, training in zip(runs, starts, strict=True) if each.train.score_every}
    if not scored:
        return None
    own_starts = {each: starts[each] for each in scored}
    return TableProgress(list(map(progress_settings, scored.values())), own_starts, hardware)


def starts_of(runs: list[Settings]) -> Starts:
    if any(each.train.wandb for each in runs):
        require_wandb()
    starts = find_starts(ranks.first_ahead(lambda: trainings_of(runs)))
    # A student's keys are refused now, before its teacher's run has remembered them.
    trained = [
        (training, each)
        for each, (training, start) in zip(runs, starts.items(), strict=True)
        if each.trains_student and start and not steps_left(training, start)
    ]
    if trained:
        find_starts([_student(*each) for each in trained])
    return starts


def trainings_of(runs: list[Settings]) -> list[Training]:
    open_init = cache(opener_of(runs[0]).open)  # Once for all the runs that start from it.
    found = []
    for each in runs:
        model, objective, optimizer = (each.components[group] for group in ("model", "objective", "optimizer"))
        shape = (each.data.channels, each.data.resolution, each.data.resolution)
        init, begun = open_init("init", each.init, each.kind) if each.init else None, each.run.newest_record()
        encoding = begun.recipe.encoding if begun else init.definition.encoding if init else Encoding()
        vae = each.vae or (init.definition.vae if init else None)
        training = Training(
            run=each.run,
            experiment=each.experiment,
            recipe_name=each.recipe,
            p_uncond=each.p_uncond[0],
            definition=Definition(model, objective, shape, 1, each.kind, encoding=encoding, vae=vae),
            optimizer=optimizer,
            options=each.train,
            data=each.data_choice,
            init=init,
            shared_init=each.shared_init,
            remembered=each.remembered,
            sampling={"T": each.T[0], "v": each.v},
        )
        if each.trains_student:
            refuse_as_teacher(training, each.student)
        found.append(training)
    return found
