"""From comparisons of estimates to a verdict."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, Self

from cfg_guidance.reporting.estimates import Estimate, decimals
from cfg_guidance.reporting.panels import Series

Verdict = Literal["holds", "fails", "undecided", "not run"]


@dataclass(frozen=True)
class Check:
    """A claim says that `gap` is positive."""

    text: str
    """A sentence that gives the numbers."""
    gap: Estimate
    needed: bool = True
    """Whether it must be clearly so. Otherwise it is enough that it is not clearly negative."""

    @classmethod
    def lower(cls, what: str, own: tuple[Estimate, str], other: tuple[Estimate, str], *, needed: bool = True) -> Self:
        """The claim is that `own` is the lower. Each estimate comes with where it is, such as "at w=0.1"."""
        gap = Estimate.sum([(1, other[0]), (-1, own[0])])
        return cls(_compared(what, own, other, gap), gap, needed)

    @classmethod
    def higher(cls, what: str, own: tuple[Estimate, str], other: tuple[Estimate, str], *, needed: bool = True) -> Self:
        gap = Estimate.sum([(1, own[0]), (-1, other[0])])
        return cls(_compared(what, own, other, gap), gap, needed)

    @property
    def is_clear(self) -> bool:
        return self.gap.margin is not None and self.gap.mean > self.gap.margin


def judge(checks: list[Check], *, complete: bool) -> tuple[Verdict, list[str]]:
    """With the evidence: each needed check, and the strongest of the others if that speaks against the claim."""
    if not checks:
        return "not run", []
    # Any one check can fail a claim, so for that each interval is widened by their number (Bonferroni).
    margins = [check.gap.margin_at(1 - 0.05 / len(checks)) for check in checks]
    against = [each for each, own in zip(checks, margins, strict=True) if own is not None and each.gap.mean < -own]
    strongest = min((check for check in against if not check.needed), key=lambda check: check.gap.mean, default=None)
    evidence = []
    for check in (check for check in checks if check.needed or check is strongest):
        if check in against:
            evidence.append(f"{check.text}. That goes against the claim.")
        elif check.is_clear:
            evidence.append(f"{check.text}, as claimed.")
        elif check.gap.margin is None:
            evidence.append(f"{check.text}. N is too small to say whether that is noise.")
        else:
            evidence.append(f"{check.text}. That is too close to call.")
    if against:
        return "fails", evidence
    return "holds" if complete and all(check.is_clear for check in checks if check.needed) else "undecided", evidence


def frontier_checks(better: Series, better_name: str, worse: Series, worse_name: str) -> list[Check]:
    """That at equal IS `worse` has the higher FID: on average, and without the curves' clearly crossing.

    A chord lies above a convex curve. So both curves give points to the average, where that error cancels. Only a
    point of `better` above a chord of `worse` shows a crossing, since the reverse may be the chord's own error.
    """
    above, below = _heights(worse, better), _heights(better, worse)
    signed = [(1, each) for each in above] + [(-1, each) for each in below]
    if not signed:
        return []
    # The spread of a few trainings is too unsteady to weigh by.
    weights = [(each.height.sampling_margin or 1) ** -2 for _, each in signed]
    terms = [(sign * own / sum(weights), each.height) for own, (sign, each) in zip(weights, signed, strict=True)]
    mean = Estimate.sum(terms)
    points = f"on average over {len(signed)} points of the two curves" if len(signed) > 1 else "at one point"
    side, pair = "higher" if mean.mean >= 0 else "lower", f"with {worse_name} than with {better_name}"
    checks = [Check(f"At equal IS, FID is {_size(mean)} {side} {pair}, {points}", mean)]
    for score, height in below:
        text = f"The curves cross: at IS {score:.2f}, FID is {_size(height)} lower {pair}"
        checks.append(Check(text, Estimate.sum([(-1, height)]), needed=False))
    return checks


class Height(NamedTuple):
    inception_score: float
    height: Estimate


def _heights(points: Series, line: Series) -> list[Height]:
    """How far the FID of each point lies above that of the other curve at the same IS, where that curve reaches."""
    scores, found = line.curve("inception_score"), []
    rises = {(a, b): Estimate.sum([(1, scores[b]), (-1, scores[a])]) for a, b in pairwise(scores)}
    for w, score in points.curve("inception_score").items():
        for (a, b), rise in rises.items():
            if scores[a].mean <= score.mean <= scores[b].mean and rise.mean > (rise.sampling_margin or 0):
                t, slope = (score.mean - scores[a].mean) / rise.mean, (line.fid[b].mean - line.fid[a].mean) / rise.mean
                fids = [(1, points.fid[w]), (t - 1, line.fid[a]), (-t, line.fid[b])]
                # These sum to zero, and bring in the error of IS by the slope of the curve.
                shift = [(-slope, score), (slope * (1 - t), scores[a]), (slope * t, scores[b])]
                found.append(Height(score.mean, Estimate.sum(fids + shift)))
                break
    return found


def _compared(what: str, own: tuple[Estimate, str], other: tuple[Estimate, str], gap: Estimate) -> str:
    digits, side = _digits(gap), "lower" if own[0].mean <= other[0].mean else "higher"
    return (
        f"{what} is {own[0].mean:.{digits}f} {own[1]}, which is {_size(gap)} {side} than the "
        f"{other[0].mean:.{digits}f} {other[1]}"
    )


def _digits(gap: Estimate) -> int:
    return max(2, decimals(gap.margin))


def _size(gap: Estimate) -> str:
    margin = "" if gap.margin is None else f" ± {gap.margin:.{_digits(gap)}f}"
    return f"{abs(gap.mean):.{_digits(gap)}f}{margin}"
