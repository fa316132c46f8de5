"""From comparisons of estimates to a verdict."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import Literal, Self

from cfg_guidance.reporting.estimates import Estimate, decimals
from cfg_guidance.reporting.panels import Series
from cfg_guidance.store.cells import Z_95

Verdict = Literal["holds", "fails", "undecided", "not run"]


@dataclass(frozen=True)
class Check:
    """A claim says that `gap` is positive."""

    text: str
    gap: Estimate
    needed: bool = True
    """Whether it must be clearly so. Otherwise it is enough that it is not clearly negative."""
    against: Verdict = "fails"

    @classmethod
    def lower(cls, name: str, low: Estimate, other: str, high: Estimate, *, needed: bool = True) -> Self:
        gap = Estimate.sum([(1, high), (-1, low)])
        return cls(f"{name} is {low.mean:.2f}, and {other} {high.mean:.2f}: the first is {_shown(gap)}", gap, needed)

    @classmethod
    def on_the_whole(cls, name: str, other: str, gaps: dict[float, Estimate]) -> list[Self]:
        """The gaps' mean, weighted by their precision. One that is clearly the other way leaves it undecided."""
        weights = [(gap.margin or 1) ** -2 for gap in gaps.values()]
        mean = Estimate.sum([(weight / sum(weights), gap) for weight, gap in zip(weights, gaps.values(), strict=True)])
        whole = cls(f"{name} against that {other}, over {len(gaps)} points: {_shown(mean)}", mean)
        return [
            whole,
            *(
                cls(f"At IS {at:.2f} the curves cross: {_shown(gap)}", gap, False, "undecided")
                for at, gap in gaps.items()
            ),
        ]


def judge(checks: list[Check], *, complete: bool) -> tuple[Verdict, list[str]]:
    """With the evidence: each needed check, and any other that speaks against the claim."""
    # Any one check can fail a claim, so for that each interval is widened by their number (Bonferroni).
    wider = NormalDist().inv_cdf(1 - 0.025 / max(len(checks), 1)) / Z_95
    verdicts: set[Verdict] = set() if complete else {"undecided"}
    evidence = []
    for check in checks:
        gap, margin = check.gap.mean, check.gap.margin
        if margin is not None and gap < -wider * margin:
            verdicts.add(check.against)
            evidence.append(f"{check.text}, against the claim.")
        elif check.needed:
            clear = margin is not None and gap > margin
            doubt = "with no interval" if margin is None else "too close to call"
            verdicts.add("holds" if clear else "undecided")
            evidence.append(f"{check.text}, {'as claimed' if clear else doubt}.")
    return next((each for each in ("fails", "undecided") if each in verdicts), "holds"), evidence


def frontier_gaps(better: Series, worse: Series) -> dict[float, Estimate]:
    """By IS, how much higher `worse` has its FID, at each point of either curve that lies within the other.

    Both curves give points, because a chord lies above a convex curve and would count against it alone.
    """
    gaps = {}
    for sign, points, line in [(1, worse, better), (-1, better, worse)]:
        scores = line.curve("inception_score")
        for w, score in points.curve("inception_score").items():
            for a, b in pairwise(scores):
                rise = Estimate.sum([(1, scores[b]), (-1, scores[a])])
                if scores[a].mean <= score.mean <= scores[b].mean and rise.mean > (rise.margin or 0):
                    t, slope = (
                        (score.mean - scores[a].mean) / rise.mean,
                        (line.fid[b].mean - line.fid[a].mean) / rise.mean,
                    )
                    fids = [(1, points.fid[w]), (t - 1, line.fid[a]), (-t, line.fid[b])]
                    # These sum to zero, and bring in the error of IS by the slope of the curve.
                    shift = [(-slope, score), (slope * (1 - t), scores[a]), (slope * t, scores[b])]
                    gaps[score.mean] = Estimate.sum([(sign * factor, each) for factor, each in fids + shift])
                    break
    return gaps


def _shown(gap: Estimate) -> str:
    digits = max(2, decimals(gap.margin) - 1)
    margin = "" if gap.margin is None else f" ± {gap.margin:.{digits}f}"
    return f"{'lower' if gap.mean >= 0 else 'higher'} by {abs(gap.mean):.{digits}f}{margin}"
