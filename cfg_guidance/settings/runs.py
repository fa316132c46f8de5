"""The runs that a job is about, each with its own settings."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from cfg_guidance.components.catalogue import Catalogue, Keys
from cfg_guidance.errors import UserError
from cfg_guidance.runtime.spelling import is_under, spell
from cfg_guidance.settings.command import Varied, combinations_in
from cfg_guidance.settings.layers import Tier
from cfg_guidance.settings.request import Request, Shared
from cfg_guidance.settings.resolved import Settings
from cfg_guidance.settings.rule import RunSettings
from cfg_guidance.store.folders import Run, step_of

MOST_RUNS = 1000
TAKE_ALL_RUNS = ("sweep", "search")
TAKE_ANY_RUN = ("table", "eval", "prepare")
"""These want only the folder or the data."""


def settings_of(verb: str, keys: Keys, catalogue: Catalogue, opened: dict[str, Any] | None = None) -> list[Settings]:
    """Jobs that are given the same `opened` read each model from elsewhere only once."""
    shared = Shared({} if opened is None else opened)
    requests = [Request(verb, each, catalogue, shared) for each in combinations_in(keys, catalogue)]
    listed = {key: value for key, value in keys.items() if isinstance(value, Varied)}
    if requests[0].trains:
        return _to_train(requests, listed)
    if listed:
        raise UserError(f"{next(iter(listed))} has a list, which trains a model for each value. This one is trained")
    (request,) = requests
    runs = _runs_to_use(request)
    if verb == "sweep" and keys.get("train.steps") == "all" and not request.checkpoint:
        return [
            RunSettings(request.changed({"train.steps": step_of(path)}), run).resolved()
            for run in runs
            for path in reversed(run.checkpoints() or [run.checkpoint_path(0)])
        ]
    return [RunSettings(request, run).resolved() for run in runs]


def _to_train(requests: list[Request], listed: dict[str, Varied]) -> list[Settings]:
    first = requests[0]
    if first.merged.value("network") == "classifier":
        if listed:
            raise UserError(f"a folder has one classifier, so {next(iter(listed))} takes one value. Use another name=")
        return [RunSettings(first, first.classifier).resolved()]
    found: dict[Run, Settings] = {}
    for request, varied in _with_varied_keys(requests, listed):
        for p_uncond in _p_uncond_to_train(request):
            for run, origin in request.ablation.to_train(p_uncond, request.keys, varied).items():
                if run not in found:
                    found[run] = RunSettings(request, run, origin, varied).resolved()
                if len(found) > MOST_RUNS:
                    raise UserError(f"those lists make more than {MOST_RUNS:,} runs. Give fewer values")
    runs = list(found.values())
    rules = (each.components["guidance"] for each in runs if not each.guide and not each.network)
    if any(rule.traits.get("_guide_") == "classifier" for rule in rules):
        if of_data := [key for key in [*listed, *first.ablation.varied] if is_under(key, ["data"])]:
            raise UserError(f"a folder has one classifier, which cannot fit every {of_data[0]}. Use a name= for each")
        runs.append(RunSettings(first.changed(without=listed), first.classifier).resolved())
    return runs


def _with_varied_keys(requests: list[Request], listed: dict[str, Varied]) -> list[tuple[Request, set[str]]]:
    """An experiment's file may put a key in its `name`. That key then tells folders apart, and not runs."""
    values: dict[tuple[Path, str], set[str]] = defaultdict(set)
    for request in requests:
        for key in listed:
            values[request.folder, key].add(spell(request.keys.get(key)))
    has_one_folder = len({request.folder for request in requests}) == 1
    return [
        (each, each.ablation.varied | {key for key in listed if has_one_folder or len(values[each.folder, key]) > 1})
        for each in requests
    ]


def _p_uncond_to_train(request: Request) -> list[float]:
    """Where nobody has asked for the default p_uncond, `cfg train` goes on with the runs that are there."""
    is_unasked = (
        request.verb == "train" and request.merged.tiers["p_uncond"] == Tier.DEFAULTS and "init" not in request.keys
    )
    guidable = sorted({run.p_uncond for run in request.runs if run.p_uncond})
    if is_unasked and guidable and request.keys.get("network") == "student":  # As a sweep will score them all.
        return guidable
    if is_unasked and (of_the_ablation := {run.p_uncond for run in request.runs if run.varied}):
        return sorted(of_the_ablation)
    there = sorted({run.p_uncond for run in request.runs})
    return there if is_unasked and there and request.p_uncond[0] not in there else request.p_uncond


def _runs_to_use(request: Request) -> list[Run]:
    if request.checkpoint:
        return [request.lone]
    ablation, is_named, takes_all = request.ablation, "p_uncond" in request.keys, request.verb in TAKE_ALL_RUNS
    if is_named and len(request.p_uncond) > 1 and not takes_all:
        raise UserError("this command takes one model. Give one p_uncond")
    chosen = _chosen_runs(request)
    trained = [run for run in chosen if ablation.stored[run].is_trained]
    if takes_all and trained and not is_named:
        return trained
    p_unconds = request.p_uncond if takes_all else request.p_uncond[:1]
    if trained and not is_named:
        there = [run.p_uncond for run in trained]
        p_unconds = [next((each for each in request.p_uncond if each in there), there[0])]
    runs = []
    for p_uncond in p_unconds:  # One that is not trained is kept, and the verb says how to train it.
        found = ([run for run in among if run.p_uncond == p_uncond] for among in (trained, chosen))
        runs += next(filter(None, found), [Run.at(request.folder, p_uncond)])
    if len(runs) > 1 and not takes_all and request.verb not in TAKE_ANY_RUN:
        raise UserError(
            f"this command takes one model, and {len(runs)} of those in {request.folder} fit. Choose one with "
            f"{', '.join(sorted(ablation.varied))}, or with its folder, as in run={runs[0].folder.name}"
        )
    return runs if takes_all else runs[:1]


def _chosen_runs(request: Request) -> list[Run]:
    """Those that run= and the keys of the ablation leave."""
    ablation = request.ablation
    runs = ablation.matching(request.keys, ablation.varied)
    given = [f"{key}={spell(request.keys[key])}" for key in sorted(ablation.varied) if key in request.keys]
    if request.run_name:
        runs = [run for run in runs if run.folder.name == Path(request.run_name).name]
        given.append(f"run={request.run_name}")
    if given and "p_uncond" in request.keys:
        missing = [each for each in request.p_uncond if not any(run.p_uncond == each for run in runs)]
        runs, given = ([], [*given, f"p_uncond={spell(missing[0])}"]) if missing else (runs, given)
    if given and not runs and request.verb not in ("table", "prepare"):
        raise UserError(f"{request.folder} has no run with {' '.join(given)}. `cfg status` lists the runs that it has")
    return runs
