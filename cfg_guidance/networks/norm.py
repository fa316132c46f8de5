"""Group normalisation with what follows it, written out so that it compiles to two passes over the activations.

torch's own kernels transpose channels-last memory or crawl over it. Summing each channel first reads memory in
order, and leaves one multiply-add for each value.
"""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FEW_VALUES = 8192
"""Of one image. Past it, torch's own kernel is little faster, and loses more digits to a large mean."""


def normalise(
    x: Tensor, weight: Tensor, bias: Tensor, modulation: Tensor | None, groups: int | Tensor, silu: bool
) -> Tensor:
    """GroupNorm(x) · (1 + scale) + shift, for batch × pixels × channels. `groups` is as for `_group_mean`."""
    values = x.float()
    # Sums around one of each channel's own values lose no digits to a large mean, and still take one pass.
    origin = values[:, 0].detach()
    centred = values - origin[:, None]
    drift, square = centred.mean(dim=1), (centred * centred).mean(dim=1)
    mean = _group_mean(origin + drift, groups)
    variance = _group_mean(square - drift * drift + (origin + drift - mean) ** 2, groups)
    gain = weight * torch.rsqrt(variance.clamp(min=0) + 1e-5)
    offset = bias - mean * gain
    if modulation is not None:
        scale, shift = modulation.float().chunk(2, dim=1)
        gain, offset = gain * (1 + scale), offset * (1 + scale) + shift
    if x.is_cpu:  # Or the compiler would work them out again for every pixel.
        gain, offset = torch.stack([gain, offset]).unbind()
    y = torch.addcmul(offset[:, None], values, gain[:, None])
    return (F.silu(y) if silu else y).to(x.dtype)


def _group_mean(values: Tensor, groups: int | Tensor) -> Tensor:
    """Of batch × channels. Given as the matrix that averages them, the groups are no part of compiled code."""
    if isinstance(groups, Tensor):
        with torch.autocast("cpu", enabled=False):
            return values @ groups
    grouped = values.view(len(values), groups, -1)
    return grouped.mean(dim=2, keepdim=True).expand_as(grouped).flatten(1)


@cache
def _averaging_matrix(channels: int, groups: int) -> Tensor:
    size = channels // groups
    return torch.block_diag(*[torch.full((size, size), 1 / size)] * groups)


class Norm(nn.GroupNorm):
    """In so many groups, or in as many of those as divide the channels."""

    def __init__(self, channels: int, groups: int, *, silu: bool):
        super().__init__(math.gcd(groups, channels), channels)
        self.silu, self.kernel = silu, normalise

    def forward(self, x: Tensor, modulation: Tensor | None = None) -> Tensor:
        if self.kernel is normalise and x.is_cpu and x.dtype == torch.float32 and x[0].numel() <= FEW_VALUES:
            return self._by_torch(x, modulation)
        batch, channels, height, width = x.shape
        if modulation is None and self.kernel is not normalise:  # So that one compiled kernel serves both uses.
            modulation = x.new_zeros(batch, 2 * channels, requires_grad=self.weight.requires_grad)
        groups = _averaging_matrix(channels, self.num_groups) if x.is_cpu else self.num_groups
        pixels = x.permute(0, 2, 3, 1).reshape(batch, height * width, channels)  # No copy, in channels-last memory.
        y = self.kernel(pixels, self.weight, self.bias, modulation, groups, self.silu)
        return y.view(batch, height, width, channels).permute(0, 3, 1, 2)

    def _by_torch(self, x: Tensor, modulation: Tensor | None) -> Tensor:
        """Until it is compiled, the many small steps of `normalise` take longer than this."""
        y = F.group_norm(x, self.num_groups, self.weight, self.bias)
        if modulation is not None:
            scale, shift = modulation[:, :, None, None].chunk(2, dim=1)
            y = torch.addcmul(shift, y, 1 + scale)
        return F.silu(y) if self.silu else y
