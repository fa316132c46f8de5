"""The paper's claims, each judged by the intervals of the cells there are."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.evidence import Check, Verdict, frontier_checks, judge
from cfg_guidance.reporting.panels import Series
from cfg_guidance.reporting.phrases import listed
from cfg_guidance.reporting.suggestions import FEWEST_TRAININGS, Suggestions, more_seeds
from cfg_guidance.runtime.spelling import spell

PAPERS_SAMPLER, BASELINE = "ancestral", "classifier"
"""The claims are about these."""
SMALL_W = (0.1, 0.3)
ABOUT_AS_GOOD = 1.05
EQUAL_COST = (0.8, 1.1)
DEAREST_CLASSIFIER = 2.3
"""A step's cost with a classifier, in passes of the model. Its gradient is two passes of about half a U-Net."""
ENOUGH_W = [0, 0.1, 0.3, 1, 4]
FAR_W = 16
"""A classifier's best w is often far above that of the paper's rule."""
P_UNCOND = [0.1, 0.2, 0.5]
STEPS = [128, 256, 1024]
NO_CELLS = "The cells that it needs have not been scored."


@dataclass(frozen=True)
class Claim:
    text: str
    verdict: Verdict
    evidence: list[str]
    """Full sentences, with the numbers first and where they are from last."""
    command: str | None
    """What would settle it, if it is undecided or has not been run."""


@dataclass(frozen=True)
class Case:
    """What there is to judge a claim by."""

    series: list[Series]
    checks: list[Check]
    missing: str | None = None
    """The command that would give the cells that are lacking."""
    is_about_training: bool = False
    """Whether it compares different models, so that one training of each says little."""


def judge_claims(series: list[Series], suggestions: Suggestions) -> list[Claim]:
    """Each claim takes the fullest series that can speak to it."""
    if suggestions.is_lone and not any(max(each.cells) > 0 for each in _plain(series)):
        return []  # They are about the paper's rule, which this model may not be able to follow.
    ranked = sorted(series, key=_rank)
    return [
        _claim(text, case(ranked, suggestions), suggestions)
        for text, case in CLAIMS.items()
        if not (suggestions.is_lone and case in NEED_TRAINING)
    ]


def _claim(text: str, case: Case, suggestions: Suggestions) -> Claim:
    verdict, evidence = judge(case.checks, complete=not case.missing)
    if verdict == "not run":
        return Claim(text, verdict, [NO_CELLS], case.missing)
    if verdict == "undecided" and case.missing:
        evidence.append("Some of the cells that it needs have not been scored.")
    evidence += _source(case)
    if verdict != "undecided":
        return Claim(text, verdict, evidence, None)
    gaps = [check.gap for check in case.checks if check.needed and not check.is_clear]
    return Claim(
        text, verdict, evidence, case.missing or suggestions.sharper(case.series, gaps, case.is_about_training)
    )


def _source(case: Case) -> list[str]:
    cell = case.series[0].first
    models = listed(list(dict.fromkeys(each.first.recipe.label for each in case.series)))
    if variants := dict.fromkeys(each.variant for each in case.series if each.variant):
        models += f" ({'; '.join(variants)})"
    steps = listed([f"{step:,}" for step in sorted({each.first.step for each in case.series})])
    T = [str(T) for T in sorted({each.first.sampling.T for each in case.series})]
    samplers = dict.fromkeys(each.first.sampling.sampler_label for each in case.series)
    notes = [
        f"This is from {models}{f' at step {steps}' if cell.trained else ''}, with the "
        f"{listed(list(samplers))} sampler at T={listed(T)}, "
        f"scored by {cell.extractor.name} at N={cell.sampling.num_samples:,}."
    ]
    seeds = {seeds for check in case.checks for seeds in check.gap.by_training}
    most = max(map(len, seeds))
    if most > 1:
        notes.append(f"The intervals cover the noise of both sampling and training, over {most} training seeds.")
    elif case.is_about_training:
        notes.append("Each model was trained once, so the intervals leave out how much another training would differ.")
    if len(seeds) > 1:
        notes.append("The cells are not all from the same training seeds, so they are not compared seed by seed.")
    return notes


def _at(curve: dict[float, Estimate], w: float) -> tuple[Estimate, str]:
    return curve[w], f"at w={spell(w)}"


def _small_w_is_best(series: list[Series], suggestions: Suggestions) -> Case:
    low, high = SMALL_W
    plain = _plain(series)
    spanning = [
        each
        for each in plain
        if min(each.cells) < low and max(each.cells) > high and any(low <= w <= high for w in each.cells)
    ]
    if not spanning:
        return Case([], [], suggestions.sweep(_first(plain), w=ENOUGH_W))
    # The paper speaks of a table's best cell, so of the curves that are equally full, that one's.
    top = spanning[0].first.yardstick, _rank(spanning[0])
    fullest = [each for each in spanning if (each.first.yardstick, _rank(each)) == top]
    chosen = min(fullest, key=lambda each: each.fid[each.best_w].mean)
    fid = chosen.fid
    small = min((w for w in fid if low <= w <= high), key=lambda w: fid[w].mean)
    sides = [[w for w in fid if w < low], [w for w in fid if w > high]]
    rivals = [min(side, key=lambda w: fid[w].mean) for side in sides]
    checks = [Check.lower("FID", _at(fid, small), _at(fid, w)) for w in rivals]
    past = [w for w in fid if w >= small]
    checks += [Check.lower("FID", _at(fid, a), _at(fid, b), needed=False) for a, b in pairwise(past)]
    return Case([chosen], checks)


def _is_rises(series: list[Series], suggestions: Suggestions) -> Case:
    plain = _plain(series)
    chosen = next((each for each in plain if len(each.curve("inception_score")) > 2), None)
    if not chosen:
        return Case([], [], suggestions.sweep(_first(plain), w=ENOUGH_W, **_for_inception_score(_first(plain))))
    score = chosen.curve("inception_score")
    *others, last = score
    rivals = dict.fromkeys([others[0], max(others, key=lambda w: score[w].mean)])
    checks = [Check.higher("IS", _at(score, last), _at(score, w)) for w in rivals]
    checks += [Check.higher("IS", _at(score, b), _at(score, a), needed=False) for a, b in pairwise(others)]
    return Case([chosen], checks)


def _half_is_worse(series: list[Series], suggestions: Suggestions) -> Case:
    curves = [each for each in _plain(series) if len(each.cells) > 1 and each.first.scores.inception_score]
    found, checks = _alike(curves, "p_uncond", P_UNCOND), []
    for p in (p for p in (0.1, 0.2) if p in found and 0.5 in found):
        checks += frontier_checks(found[p], f"p_uncond={p}", found[0.5], "p_uncond=0.5")
    used = [found[p] for p in sorted(found)]
    if sum(check.needed for check in checks) == 2:
        return Case(used, checks, is_about_training=True)

    like = _first([*used, *_plain(series)])
    training: dict[str, Any] = {"p_uncond": P_UNCOND}
    if like and like.first.trained:  # All must reach one step, and none can go back to an earlier one.
        training["train.steps"] = suggestions.furthest_step(like)
    training["train.seed"] = more_seeds(like.training_seeds if like else [], FEWEST_TRAININGS)
    w = sorted([*ENOUGH_W, 0.5, 2])
    sweep = suggestions.sweep(like, p_uncond=P_UNCOND, w=w, **_for_inception_score(like))
    return Case(used, checks, f"{suggestions.train(like, **training)} && {sweep}", is_about_training=True)


def _enough_steps(series: list[Series], suggestions: Suggestions) -> Case:
    ancestral = [each for each in _plain(series) if each.first.sampling.sampler.name == PAPERS_SAMPLER]
    scored, checks = _alike(ancestral, "T", STEPS), []
    found = {T: each for T, each in scored.items() if each.shows_its_best}
    for T, name, factor in [(128, "at T=128", 1), (1024, "that is 5% above the best at T=1024", ABOUT_AS_GOOD)]:
        if T in found and 256 in found:
            other = Estimate.sum([(factor, found[T].best_fid)])
            checks.append(Check.lower("The best FID", (found[256].best_fid, "at T=256"), (other, name)))
    like = _first([*scored.values(), *_plain(series)])
    missing = suggestions.sweep(like, sampler=PAPERS_SAMPLER, T=STEPS, w=_around_best(list(scored.values())))
    return Case(list(found.values()), checks, missing if len(checks) < 2 else None)


def _against_classifier(series: list[Series], suggestions: Suggestions) -> Case:
    guided = [each for each in _plain(series) if any(each.cells)]
    baselines = [
        each for each in series if each.first.sampling.guidance.name == BASELINE and not each.first.sampling.options
    ]
    if baselines:
        # Of several classifiers, the claim must beat the best.
        baselines.sort(key=lambda each: (bool(each.first.scores.no_margin_because), each.best_fid.mean))
        return max((_against(each, guided, suggestions) for each in baselines), key=lambda case: len(case.checks))
    like = _first([*guided, *_plain(series)])
    T = like.first.sampling.T if like else suggestions.usual("T")
    commands = [
        suggestions.train(like, network="classifier"),
        suggestions.sweep(like, guidance=BASELINE, T=T, w=[*ENOUGH_W, FAR_W]),
        suggestions.sweep(like, T=sorted({T, *_steps_of_any_cost(T)}), w=ENOUGH_W),
    ]
    return Case([], [], " && ".join(commands))


def _against(baseline: Series, guided: list[Series], suggestions: Suggestions) -> Case:
    cell, best, T = baseline.first, baseline.best_fid, baseline.first.sampling.T
    # The baseline may be a model without label dropout, or the very weights that the other was started from.
    but = ("T", "p_uncond", "train", "model.dropout") if cell.step == 0 else ("T", "p_uncond")
    footing = baseline.footing_without(*but)
    scored = [each for each in guided if each.footing_without(*but) == footing]
    scored.sort(key=lambda each: each.first.recipe.p_uncond != cell.recipe.p_uncond)
    peers = [each for each in scored if each.shows_its_best and baseline.shows_its_best]
    low, high = (share * cell.cost for share in EQUAL_COST)
    steps = _first([each for each in peers if each.first.sampling.T == T])
    cost = _first([each for each in peers if each.first.sampling.T != T and low <= each.first.cost <= high])
    checks, theirs = [], (best, "with a classifier")
    if steps:
        checks.append(Check.lower("At equal steps, the best FID", (steps.best_fid, "without a classifier"), theirs))
    if cost:
        what = f"At equal cost ({cell.cost:.0f} passes against {cost.first.cost:.0f}), the best FID"
        checks.append(Check.lower(what, theirs, (cost.best_fid, "without one")))
    if steps and cost:
        return Case([baseline, steps, cost], checks)

    p_uncond = (_first(scored) or baseline).first.recipe.p_uncond or P_UNCOND[0]
    commands = [] if scored or cell.recipe.p_uncond != 0 else [suggestions.train(baseline, p_uncond=p_uncond)]
    if not baseline.shows_its_best or cell.scores.no_margin_because:
        commands.append(suggestions.sweep(baseline, guidance=BASELINE, w=sorted({*_around_best([baseline]), FAR_W})))
    wanted = sorted({T, _steps_that_cost(cell.cost, T)})
    commands.append(suggestions.sweep(baseline, p_uncond=p_uncond, T=wanted, w=_around_best(scored)))
    return Case([baseline, *filter(None, [steps, cost])], checks, " && ".join(commands))


def _steps_that_cost(cost: float, but: int) -> int:
    """A step of the paper's rule is two passes."""
    steps = round(cost / 2)
    return steps - 1 if steps == but else steps


def _steps_of_any_cost(T: int) -> list[int]:
    """A classifier's cost is known only once it has guided. Whatever it is, one of these T will count as equal."""
    low, high = EQUAL_COST
    found, cost = [0], float(T)
    while cost < DEAREST_CLASSIFIER * T:
        steps = math.floor(high * cost / 2)
        steps = max(steps - 1 if steps == T else steps, found[-1] + 1)
        found.append(steps)
        cost = 2 * steps / low
    return found[1:]


def _for_inception_score(like: Series | None) -> dict[str, Any]:
    """Another extractor, if this one gives no IS at any N."""
    scores = like.first.scores if like else None
    if scores and scores.inception_score is None and not scores.no_inception_score_because:
        return {"extractor": "inception", "extractor.weights": None}
    return {}


def _around_best(series: list[Series]) -> list[float]:
    """Values of w that reach past the best of each."""
    beyond = [4 * each.best_w for each in series if each.best_w == max(each.cells) >= ENOUGH_W[-1]]
    return sorted({*ENOUGH_W, *beyond})


def _first(series: list[Series]) -> Series | None:
    return series[0] if series else None


def _plain(series: list[Series]) -> list[Series]:
    return [each for each in series if each.first.sampling.is_papers_rule]


def _rank(series: Series) -> tuple[bool, int, int]:
    """Those with intervals first, then by the samples behind one training's curve, and then by the trainings."""
    samples = series.first.sampling.num_samples * len(series.cells)
    return bool(series.first.scores.no_margin_because), -samples, -len(series.training_seeds)


def _alike(series: list[Series], key: str, wanted: list[Any]) -> dict[float, Series]:
    """The most of the wanted values of one key that were scored under one protocol."""
    groups: dict[str, dict[float, Series]] = defaultdict(dict)
    for each in series:
        if (value := each.footing[key]) in wanted:
            groups[each.footing_without(key)].setdefault(value, each)
    return max(groups.values(), key=len, default={})


CLAIMS: dict[str, Callable[[list[Series], Suggestions], Case]] = {
    "The best FID lies at a small positive w (0.1 to 0.3), and FID rises past it": _small_w_is_best,
    "IS rises with w, and is best at the largest": _is_rises,
    "At equal IS, p_uncond = 0.5 has a worse FID than 0.1 and 0.2": _half_is_worse,
    "T = 256 is about as good as 1024, and better than 128": _enough_steps,
    "Classifier-free guidance beats classifier guidance at equal steps, but not at equal cost": _against_classifier,
}
NEED_TRAINING = (_half_is_worse, _against_classifier)
"""A lone model cannot settle these."""
