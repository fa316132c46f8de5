"""The paper's claims, each judged by the intervals of the cells there are."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.evidence import Check, Verdict, frontier_gaps, judge
from cfg_guidance.reporting.panels import Series
from cfg_guidance.reporting.suggestions import Suggestions
from cfg_guidance.runtime.spelling import is_under, spell

PAPERS_SAMPLER, BASELINE = "ancestral", "classifier"
"""The claims are about these."""
SMALL_W = (0.1, 0.3)
ABOUT_AS_GOOD = 1.05
EQUAL_COST = (0.8, 1.1)
ENOUGH_W = [0, 0.1, 0.3, 1, 4]


@dataclass(frozen=True)
class Claim:
    text: str
    verdict: Verdict
    evidence: list[str]
    command: str | None
    """What would settle it, if it is undecided."""


@dataclass(frozen=True)
class Case:
    """What there is to judge a claim by."""

    series: list[Series]
    checks: list[Check]
    missing: str | None = None
    """The command that would give the cells that are lacking."""


def judge_claims(series: list[Series], suggestions: Suggestions) -> list[Claim]:
    """Each claim takes the fullest series that can speak to it."""
    if suggestions.is_lone and not any(max(each.cells) > 0 for each in _plain(series)):
        return []  # They are about the paper's rule, which this model may not be able to follow.
    ranked = sorted(series, key=lambda each: (bool(each.first.scores.no_margin_because), -len(each.cells)))
    return [
        _claim(text, case(ranked, suggestions), suggestions)
        for text, case in CLAIMS.items()
        if not (suggestions.is_lone and case in NEED_TRAINING)
    ]


def _claim(text: str, case: Case, suggestions: Suggestions) -> Claim:
    verdict, evidence = judge(case.checks, complete=not case.missing)
    if case.series:
        cell = case.series[0].first
        parts = zip(*((each.method, *each.setting) for each in case.series), strict=True)
        used = "; ".join(" and ".join(dict.fromkeys(part)) for part in parts)
        evidence.append(f"From {used}. Scored by {cell.extractor.name} at N={cell.sampling.num_samples:,}.")
    command = None
    if verdict == "undecided":
        command = case.missing or " && ".join(dict.fromkeys(suggestions.sharper(each) for each in case.series))
    return Claim(text, verdict, evidence or ["There are no cells to judge it by."], command)


def _small_w_is_best(series: list[Series], suggestions: Suggestions) -> Case:
    low, high = SMALL_W
    plain = _plain(series)
    spanning = [
        each
        for each in plain
        if min(each.fid) < low and max(each.fid) > high and any(low <= w <= high for w in each.fid)
    ]
    if not spanning:
        return Case([], [], suggestions.sweep(_first(plain), w=ENOUGH_W))
    # The paper speaks of a table's best cell, so of the curves that are equally full, that one's.
    fullest = [each for each in spanning if _rank(each) == _rank(spanning[0])]
    chosen = min(fullest, key=lambda each: each.fid[each.best_w].mean)
    fid = chosen.fid
    small = min((w for w in fid if low <= w <= high), key=lambda w: fid[w].mean)
    sides = [[w for w in fid if w < low], [w for w in fid if w > high]]
    rivals = [min(side, key=lambda w: fid[w].mean) for side in sides]
    checks = [Check.lower(f"FID at w={spell(small)}", fid[small], f"at w={spell(w)}", fid[w]) for w in rivals]
    past = [w for w in fid if w >= small]
    checks += [
        Check.lower(f"FID at w={spell(a)}", fid[a], f"at w={spell(b)}", fid[b], needed=False) for a, b in pairwise(past)
    ]
    return Case([chosen], checks)


def _is_rises(series: list[Series], suggestions: Suggestions) -> Case:
    plain = _plain(series)
    chosen = next((each for each in plain if len(each.curve("inception_score")) > 2), None)
    if not chosen:
        other = (
            {"extractor": "inception", "extractor.weights": None}
            if plain and not plain[0].curve("inception_score")
            else {}
        )
        return Case([], [], suggestions.sweep(_first(plain), w=ENOUGH_W, **other))
    score = chosen.curve("inception_score")
    *others, last = score
    rivals = dict.fromkeys([others[0], max(others, key=lambda w: score[w].mean)])
    checks = [Check.lower(f"IS at w={spell(w)}", score[w], f"at w={spell(last)}", score[last]) for w in rivals]
    checks += [
        Check.lower(f"IS at w={spell(a)}", score[a], f"at w={spell(b)}", score[b], needed=False)
        for a, b in pairwise(others)
    ]
    return Case([chosen], checks)


def _half_is_worse(series: list[Series], suggestions: Suggestions) -> Case:
    curves = [each for each in _plain(series) if len(each.curve("inception_score")) > 1]
    found, checks = _alike(curves, "p_uncond", [0.5, 0.1, 0.2]), []
    for p in (p for p in (0.1, 0.2) if p in found and 0.5 in found):
        if gaps := frontier_gaps(found[p], found[0.5]):
            checks += Check.on_the_whole(f"At equal IS, FID with p_uncond={p}", "with 0.5", gaps)
    if sum(check.needed for check in checks) == 2:
        return Case(list(found.values()), checks)
    like = _first([*found.values(), *_plain(series)])
    untrained = [p for p in (0.1, 0.2, 0.5) if not any(each.first.recipe.p_uncond == p for each in series)]
    train = [suggestions.train(p_uncond=untrained)] if untrained else []
    sweep = suggestions.sweep(like, p_uncond=[0.1, 0.2, 0.5], w=sorted([*ENOUGH_W, 0.5, 2]))
    return Case(list(found.values()) if checks else [], checks, " && ".join([*train, sweep]))


def _enough_steps(series: list[Series], suggestions: Suggestions) -> Case:
    ancestral = [each for each in _plain(series) if each.first.sampling.sampler.name == PAPERS_SAMPLER]
    scored, checks = _alike(ancestral, "T", [256, 128, 1024]), []
    found = {T: each for T, each in scored.items() if each.shows_its_best}
    for T, name, factor in [(128, "at T=128", 1), (1024, "that at T=1024 plus 5%", ABOUT_AS_GOOD)]:
        if T in found and 256 in found:
            other = Estimate.sum([(factor, found[T].best_fid)])
            checks.append(Check.lower("The best FID at T=256", found[256].best_fid, name, other))
    like = _first([*scored.values(), *_plain(series)])
    missing = suggestions.sweep(like, sampler=PAPERS_SAMPLER, T=[128, 256, 1024], w=_around_best(list(scored.values())))
    return Case(list(found.values()) if checks else [], checks, missing if len(checks) < 2 else None)


def _against_classifier(series: list[Series], suggestions: Suggestions) -> Case:
    guided = [each for each in _plain(series) if any(each.cells)]
    baselines = [
        each for each in series if each.first.sampling.guidance.name == BASELINE and not each.first.sampling.options
    ]
    baselines.sort(key=lambda each: each.best_fid.mean)  # Of several classifiers, the claim must beat the best.
    cases = [_against(baseline, guided, suggestions) for baseline in baselines]
    train, sweep = (
        suggestions.train(network="classifier"),
        suggestions.sweep(_first(guided), guidance=f"cfg,{BASELINE}", w=ENOUGH_W),
    )
    return max(cases, key=lambda case: len(case.checks), default=Case([], [], f"{train} && {sweep}"))


def _against(baseline: Series, guided: list[Series], suggestions: Suggestions) -> Case:
    cell, best, T = baseline.first, baseline.best_fid, baseline.first.sampling.T
    if not baseline.shows_its_best:
        return Case([], [], suggestions.sweep(baseline, guidance=BASELINE, w=_around_best([baseline])))
    # The baseline may be a model without label dropout, or the very weights that the other was started from.
    but = ["T", "p_uncond", *["train", "model.dropout"] * (cell.step == 0)]
    scored = [each for each in guided if _footing(each, *but) == _footing(baseline, *but)]
    scored.sort(key=lambda each: each.first.recipe.p_uncond != cell.recipe.p_uncond)
    peers, (low, high) = [each for each in scored if each.shows_its_best], (share * cell.cost for share in EQUAL_COST)
    steps = _first([each for each in peers if each.first.sampling.T == T])
    cost = _first([each for each in peers if each.first.sampling.T != T and low <= each.first.cost <= high])
    checks = []
    if steps:
        checks.append(
            Check.lower("At equal steps, the best classifier-free FID", steps.best_fid, "the classifier's", best)
        )
    if cost:
        name = f"At equal cost ({cell.cost:.0f} against {cost.first.cost:.0f} passes), the classifier's best FID"
        checks.append(Check.lower(name, best, "the classifier-free one", cost.best_fid))
    matched = round(cell.cost / 2)
    wanted = [T] * (not steps) + [matched - (matched == T)] * (not cost)
    p_uncond = (_first(scored) or baseline).first.recipe.p_uncond or 0.1
    missing = suggestions.sweep(baseline, p_uncond=p_uncond, T=wanted, w=_around_best(scored)) if wanted else None
    return Case([baseline, *filter(None, [steps, cost])], checks, missing)


def _around_best(series: list[Series]) -> list[float]:
    """Values of w that reach past the best of each."""
    beyond = [2 * each.best_w for each in series if each.best_w == max(each.cells) >= ENOUGH_W[-1]]
    return sorted({*ENOUGH_W, *beyond})


def _first(series: list[Series]) -> Series | None:
    return series[0] if series else None


def _plain(series: list[Series]) -> list[Series]:
    return [each for each in series if each.first.sampling.is_papers_rule]


def _rank(series: Series) -> object:
    return series.first.yardstick, len(series.cells)


def _footing(series: Series, *but: str) -> str:
    return repr(sorted((key, spell(value)) for key, value in series.first.footing().items() if not is_under(key, but)))


def _alike(series: list[Series], key: str, wanted: list[float]) -> dict[float, Series]:
    """The most of the wanted values of one key that were scored under one protocol."""
    groups: dict[str, dict[float, Series]] = defaultdict(dict)
    for each in series:
        if (value := each.first.protocol()[key]) in wanted:
            groups[_footing(each, key)].setdefault(value, each)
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
