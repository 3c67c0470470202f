"""Memory that lives for one call."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch._C._dynamo import guards


def scratch_on(device: torch.device) -> Callable[[int, torch.dtype], Tensor]:
    """Gives flat tensors, in half the time of `torch.empty`. The device must be the current one."""
    # Compiled graphs allocate with this, which goes round the dispatcher.
    new = getattr(guards, f"_empty_strided_{device.type}")
    return lambda size, dtype: new((size,), (1,), dtype)
