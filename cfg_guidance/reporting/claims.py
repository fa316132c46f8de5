"""The paper's claims, each judged by the intervals of the cells there are."""

import shlex
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from cfg_guidance.reporting.estimates import Estimate
from cfg_guidance.reporting.evidence import Check, Verdict, frontier_gaps, judge
from cfg_guidance.reporting.panels import Series
from cfg_guidance.runtime.records import PLAIN
from cfg_guidance.settings import spell

SMALL_W = (0.1, 0.3)
ABOUT_AS_GOOD = 1.05
EQUAL_COST = (0.8, 1.1)
ENOUGH_W = "w=0,0.1,0.3,1,4"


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


class Commands:
    """Commands for one experiment's folder, under the protocol of a series of it."""

    def __init__(self, place: list[str]):
        self.place = place

    def sweep(self, like: Series | None, *changes: str) -> str:
        own = []
        if like:
            cell = like.first
            keys = cell.sampling.model_dump(include={"sampler", "T", "num_samples", "seed"})
            own = [f"{key}={spell(value)}" for key, value in ({"p_uncond": cell.recipe.p_uncond} | keys).items()]
        return self._line("sweep", *own, *changes)

    def train(self, like: Series | None, *changes: str) -> str:
        """A new run is on the same footing only with the same steps and batch."""
        own = (
            [f"train.steps={like.first.step}", f"train.batch_size={like.first.recipe.train.batch_size}"] if like else []
        )
        return self._line("train", *own, *changes)

    def _line(self, verb: str, *overrides: str) -> str:
        return shlex.join(["cfg", verb, *self.place, *{each.partition("=")[0]: each for each in overrides}.values()])


def judge_claims(series: list[Series], place: list[str]) -> list[Claim]:
    """`place` names the experiment on a command line. Each claim takes the fullest series that can speak to it."""
    ranked = sorted(series, key=lambda each: (bool(each.first.scores.no_margin_because), -len(each.cells)))
    commands = Commands(place)
    return [_claim(text, case(ranked, commands), commands) for text, case in CLAIMS.items()]


def _claim(text: str, case: Case, commands: Commands) -> Claim:
    verdict, evidence = judge(case.checks, complete=not case.missing)
    if case.series:
        cell = case.series[0].first
        parts = zip(*((each.method, *each.setting) for each in case.series), strict=True)
        used = "; ".join(" and ".join(dict.fromkeys(part)) for part in parts)
        evidence.append(f"From {used}. Scored by {cell.extractor.name} at N={cell.sampling.num_samples:,}.")
    command = None
    if verdict == "undecided":
        command = case.missing or " && ".join(dict.fromkeys(_sharper(each, commands) for each in case.series))
    return Claim(text, verdict, evidence or ["There are no cells to judge it by."], command)


def _sharper(series: Series, commands: Commands) -> str:
    """Narrower intervals come from more seeds, and any at all from a larger N."""
    cell, changes = (
        series.first,
        [f"w={spell(list(series.cells)).strip('[]')}", f"guidance={series.first.sampling.guidance}"],
    )
    if reason := cell.scores.no_margin_because:
        return commands.sweep(series, *changes, f"num_samples={reason.split()[-2].replace(',', '')}")
    return commands.sweep(series, *changes, f"seed=range({4 * max(map(len, series.cells.values()))})")


def _small_w_is_best(series: list[Series], commands: Commands) -> Case:
    low, high = SMALL_W
    plain = _plain(series)
    spanning = [
        each
        for each in plain
        if min(each.fid) < low and max(each.fid) > high and any(low <= w <= high for w in each.fid)
    ]
    if not spanning:
        return Case([], [], commands.sweep(next(iter(plain), None), ENOUGH_W))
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


def _is_rises(series: list[Series], commands: Commands) -> Case:
    plain = _plain(series)
    chosen = next((each for each in plain if len(each.curve("inception_score")) > 2), None)
    if not chosen:
        has_no_score = plain and not plain[0].curve("inception_score")
        return Case(
            [], [], commands.sweep(next(iter(plain), None), ENOUGH_W, *["extractor=inception"] * bool(has_no_score))
        )
    score = chosen.curve("inception_score")
    *others, last = score
    rivals = dict.fromkeys([others[0], max(others, key=lambda w: score[w].mean)])
    checks = [Check.lower(f"IS at w={spell(w)}", score[w], f"at w={spell(last)}", score[last]) for w in rivals]
    checks += [
        Check.lower(f"IS at w={spell(a)}", score[a], f"at w={spell(b)}", score[b], needed=False)
        for a, b in pairwise(others)
    ]
    return Case([chosen], checks)


def _half_is_worse(series: list[Series], commands: Commands) -> Case:
    found = _alike(
        [each for each in _plain(series) if len(each.curve("inception_score")) > 1], "p_uncond", [0.5, 0.1, 0.2]
    )
    like, checks = next(iter(found.values()), None) or next(iter(_plain(series)), None), []
    lacking = [p for p in (0.1, 0.2, 0.5) if p not in found]
    for p in (p for p in (0.1, 0.2) if p in found and 0.5 in found):
        if gaps := frontier_gaps(found[p], found[0.5]):
            checks += Check.on_the_whole(f"At equal IS, FID with p_uncond={p}", "with 0.5", gaps)
        else:
            lacking.append(p)
    if not lacking:
        return Case(list(found.values()), checks)
    untrained = [p for p in lacking if not any(each.first.recipe.p_uncond == p for each in series)]
    train = [commands.train(like, f"p_uncond={spell(untrained).strip('[]')}")] if untrained else []
    sweep = commands.sweep(like, "p_uncond=0.1,0.2,0.5", "w=0,0.1,0.3,0.5,1,2,4")
    return Case(list(found.values()) if checks else [], checks, " && ".join([*train, sweep]))


def _enough_steps(series: list[Series], commands: Commands) -> Case:
    found = _alike(
        [each for each in _plain(series) if each.first.sampling.sampler == "ancestral"], "T", [256, 128, 1024]
    )
    checks = []
    for T in (T for T in (128, 1024) if T in found and 256 in found):
        if shared := found[256].fid.keys() & found[T].fid.keys():
            ours, other = (min((found[each].fid[w] for w in shared), key=lambda fid: fid.mean) for each in (256, T))
            name, factor = ("at T=128", 1) if T == 128 else ("that at T=1024 plus 5%", ABOUT_AS_GOOD)
            checks.append(Check.lower("The best FID at T=256", ours, name, Estimate.sum([(factor, other)])))
    like = next(iter(found.values()), None) or next(iter(_plain(series)), None)
    missing = commands.sweep(like, "sampler=ancestral", "T=128,256,1024", "w=0,0.1,0.3,1") if len(checks) < 2 else None
    return Case(list(found.values()) if checks else [], checks, missing)


def _against_classifier(series: list[Series], commands: Commands) -> Case:
    guided = [each for each in _plain(series) if any(each.cells)]
    baselines = [
        each for each in series if each.first.sampling.guidance == "classifier" and not each.first.sampling.options
    ]
    cases = [_against(baseline, guided, commands) for baseline in baselines]
    like = next(iter(guided), None)
    both = commands.sweep(like, "guidance=cfg,classifier", ENOUGH_W)
    nothing = Case([], [], f"{commands.train(like, 'network=classifier')} && {both}")
    return max(cases, key=lambda case: len(case.checks), default=nothing)


def _against(baseline: Series, guided: list[Series], commands: Commands) -> Case:
    cell, best = baseline.first, baseline.best_fid
    # The baseline may well be a model without label dropout.
    peers = [each for each in guided if _footing(each, "T", "p_uncond") == _footing(baseline, "T", "p_uncond")]
    peers.sort(key=lambda each: each.first.recipe.p_uncond != cell.recipe.p_uncond)
    steps = [each for each in peers if each.first.sampling.T == cell.sampling.T][:1]
    low, high = (share * cell.cost for share in EQUAL_COST)
    cost = [each for each in peers if each.first.sampling.T != cell.sampling.T and low <= each.first.cost <= high][:1]
    checks = [
        Check.lower("At equal steps, the best classifier-free FID", each.best_fid, "the classifier's", best)
        for each in steps
    ]
    checks += [
        Check.lower(
            f"At equal cost ({cell.cost:.0f} against {each.first.cost:.0f} passes), the classifier's best FID",
            best,
            "the classifier-free one",
            each.best_fid,
        )
        for each in cost
    ]
    matched = round(cell.cost / 2)
    wanted = [cell.sampling.T] * (not steps) + [matched - (matched == cell.sampling.T)] * (not cost)
    changes = [
        f"T={spell(wanted).strip('[]')}",
        "guidance=cfg",
        ENOUGH_W,
        *["p_uncond=0.1"] * (not cell.recipe.p_uncond),
    ]
    return Case([baseline, *steps, *cost], checks, commands.sweep(baseline, *changes) if wanted else None)


def _plain(series: list[Series]) -> list[Series]:
    return [each for each in series if each.method == PLAIN]


def _rank(series: Series) -> object:
    return series.first.yardstick, len(series.cells)


def _footing(series: Series, *but: str) -> str:
    return repr({key: value for key, value in series.first.footing().items() if key not in but})


def _alike(series: list[Series], key: str, wanted: list[float]) -> dict[float, Series]:
    """The most of the wanted values of one key that were scored under one protocol."""
    groups: dict[str, dict[float, Series]] = defaultdict(dict)
    for each in series:
        if (value := each.first.protocol()[key]) in wanted:
            groups[_footing(each, key)].setdefault(value, each)
    return max(groups.values(), key=len, default={})


CLAIMS: dict[str, Callable[[list[Series], Commands], Case]] = {
    "The best FID lies at a small positive w (0.1 to 0.3), and FID rises past it": _small_w_is_best,
    "IS rises with w, and is best at the largest": _is_rises,
    "At equal IS, p_uncond = 0.5 has a worse FID than 0.1 and 0.2": _half_is_worse,
    "T = 256 is about as good as 1024, and better than 128": _enough_steps,
    "Classifier-free guidance beats classifier guidance at equal steps, but not at equal cost": _against_classifier,
}
