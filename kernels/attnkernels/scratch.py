"""Memory that lives for one call."""

from collections.abc import Callable

import torch
from torch import Tensor

from attnkernels.compat import allocator_of


def scratch_on(device: torch.device) -> Callable[[int, torch.dtype], Tensor]:
    """Gives flat tensors, in half the time of `torch.empty`. The device must be the current one."""
    new = allocator_of(device)
    return lambda size, dtype: new((size,), (1,), dtype)
