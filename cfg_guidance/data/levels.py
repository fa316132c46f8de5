"""From values of any type to 8-bit levels. One range holds for a whole set, so that dim images stay dim."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from cfg_guidance.errors import UserError

Kind = Literal["8-bit", "integer", "float"]
# Samples that nobody clipped go a little past their range.
LARGEST_NEAR_ONE, SMALLEST_NEAR_ZERO = 1.25, -0.05


class Scale(NamedTuple):
    """The values that become 0 and 255."""

    low: float
    high: float
    of_8_bit: bool = False
    """Whether it acts on 8-bit images too, which otherwise are levels already."""

    def __str__(self) -> str:
        return f"[{self.low:.7g},{self.high:.7g}]"


class Extent(NamedTuple):
    """Of one image's values."""

    kind: Kind
    low: float
    high: float


def extent_of(values: np.ndarray) -> Extent:
    # An alpha that never varies says nothing of the range.
    is_opaque = values.shape[2:] in [(2,), (4,)] and not np.ptp(values[..., -1])
    colours = values[..., :-1] if is_opaque else values
    kind: Kind = "8-bit" if values.dtype == np.uint8 else "float" if values.dtype.kind == "f" else "integer"
    return Extent(kind, float(colours.min()), float(colours.max()))


def to_levels(values: np.ndarray, scale: Scale) -> np.ndarray:
    levels = (values.astype(np.float64) - scale.low) * (255 / (scale.high - scale.low))
    return levels.round().clip(0, 255).astype(np.uint8)


def stretch_of_8_bit(given: tuple[float, float], extents: Iterable[Extent]) -> Scale | None:
    """data.range acts on an 8-bit set only if that lies within it, as masks of 0 and 1 do."""
    low, high = given
    is_within = (each.kind == "8-bit" and low <= each.low and each.high <= high for each in extents)
    return Scale(low, high, of_8_bit=True) if low >= 0 and high < 255 and all(is_within) else None


def find_scale(extents: Iterable[Extent], given: tuple[float, float] | None, source: str) -> Scale:
    """For a set with values that are not 8-bit: data.range, or else the usual range that it fills."""
    deep = [each for each in extents if each.kind != "8-bit"]
    kinds, low, high = {each.kind for each in deep}, min(each.low for each in deep), max(each.high for each in deep)
    typical = float(np.median([each.high for each in deep]))  # One hot pixel does not make a set 16-bit.
    usual = _usual_scale(kinds == {"float"}, low, high, typical) if len(kinds) == 1 else None
    # A command may read several sets, and floats up to 1 are never in the range that was given for 12-bit ones.
    if given and not (usual and (given[1] >= 10 if usual.high == 1 else given[1] <= 1)):
        return Scale(*given)
    if usual:
        return usual
    if len(kinds) > 1:
        raise UserError(
            f"{source} mixes images of floats and of integers, and no one range suits both. Save all the images with "
            "the same type of value"
        )
    likely = _likely_scale(kinds == {"float"}, low, high, typical)
    raise UserError(
        f"the {kinds.pop()}s in {source} run from {low:.7g} to {high:.7g}, and most images stop at {typical:.7g}, so "
        f"it is not clear which values stand for black and white. Give those two values, as in data.range={likely}"
    )


def _usual_scale(are_floats: bool, low: float, high: float, typical: float) -> Scale | None:
    if are_floats and high <= LARGEST_NEAR_ONE:
        if low >= SMALLEST_NEAR_ZERO:
            return Scale(0, 1)
        if -LARGEST_NEAR_ONE <= low < -0.6:
            return Scale(-1, 1)
    for top in (255,) if are_floats else (255, 65535):
        slack = top / 20 * are_floats
        if -slack <= low and (top + 1) / 2 < high <= top + slack and typical > top / 8:
            return Scale(0, top)
    return None


def _likely_scale(are_floats: bool, low: float, high: float, typical: float) -> Scale:
    """Not from the extremes, where those are noise or hot pixels."""
    if are_floats and 0.6 < typical < 1.5 and low > -2:
        return Scale(-1 if low < -0.5 else 0, 1)
    top = typical if high > 4 * typical > 0 else high
    if not are_floats and low >= 0 and top > 255:
        return Scale(0, 2 ** int(top).bit_length() - 1)
    return Scale(low, top if top > low else low + 1)
