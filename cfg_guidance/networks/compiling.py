"""How the few kernels that pay on a CPU are compiled."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


@cache
def for_any_shape(kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """One compilation serves every block of every network, so it is ready in seconds."""
    from torch.fx.experimental import _config as shapes

    shapes.use_duck_shape = False  # Or sizes that happen to be equal in the first call would have to stay so.
    torch._dynamo.config.force_parameter_static_shapes = False
    return torch.compile(kernel, dynamic=True, options={"cpp.dynamic_threads": True})
