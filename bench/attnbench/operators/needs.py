"""What several peers need of a case. Each raises NotImplementedError, which is a skip."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnbench.core.case import Case

if TYPE_CHECKING:
    from torch import Tensor


def need_gpu(q: Tensor, oldest: int, newest: int | None = None) -> None:
    """In major compute capabilities: 8 is Ampere and Ada, 9 is Hopper."""
    import torch

    if not q.is_cuda:
        raise NotImplementedError("it needs a GPU")
    major, _ = torch.cuda.get_device_capability(q.device)
    if not oldest <= major <= (newest or major):
        raise NotImplementedError(f"it does not run on compute capability {major}")


def need_half_precision(case: Case) -> None:
    if case.dtype == "fp32":
        raise NotImplementedError("it has no fp32")
