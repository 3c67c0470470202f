"""Launching a kernel many times on tensors of one shape, at little cost to the host."""

import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime.errors import OutOfResources

from attnkernels.compat import INTERPRETED, current_device, is_watched, split_launcher
from attnkernels.operands import Operand
from attnkernels.replay import now

# Kernel arguments that vary with the problem's size. Triton would compile for each of 1,
# a multiple of 16, and the rest.
SIZES = (
    *("batch", "heads", "group", "rows", "columns", "splits", "behind", "ahead"),
    *("pages", "capacity", "workers", "longest", "tail", "jobs", "tiles"),
)

_tile_log = logging.getLogger("attnkernels.tiles")


class Constants(dict[str, Any]):
    """The base of a frozen dataclass that a kernel takes as one compile-time argument.

    It is a dict because Triton writes such arguments as JSON for any hook that watches it compile.
    """

    def __post_init__(self) -> None:
        self.update(vars(self))
        # Triton accepts a field in a shape only if it is a constexpr itself.
        vars(self).update({name: tl.constexpr(value) for name, value in vars(self).items()})


class Launch:
    """A kernel whose arguments are tensors, then sizes that may vary, then fixed values.

    Only the first call goes through Triton's dispatch, which takes longer than a short kernel. So
    later tensors must match the first in all that Triton compiles for: which are None, dtype,
    alignment, and which strides are 1 or a multiple of 16.
    """

    def __init__(
        self, kernel: Any, operands: Sequence[Operand], *fixed: Any, **options: Any
    ) -> None:
        self.kernel = kernel
        self.options = {"enable_fp_fusion": True, **options}  # Triton means to change its default
        self._operands, self._fixed = operands, fixed
        self._launcher: tuple[Callable[..., Any], Callable[..., None]] | None = None
        self._tiling: dict[str, Any] = {}

    def reporting(self, **tiling: Any) -> "Launch":
        """Says how it cuts its work. A launch that goes through Triton's dispatch logs that."""
        self._tiling |= tiling
        return self

    def __call__(self, programs: int, tensors: Sequence[Tensor | None], *sizes: int) -> None:
        recording = now.recording
        if not self._launcher or is_watched():
            self._dispatch(programs, tensors, sizes)
            if recording:
                recording.is_whole = False
            return
        finish, launch = self._launcher
        stream = self._stream_on(self._device)
        arguments = finish(programs, stream, self._by_address(tensors, sizes))
        launch(*arguments)
        if recording:
            recording.add_launch(launch, arguments, tensors)

    def _by_address(self, tensors: Sequence[Tensor | None], sizes: Sequence[int]) -> list[Any]:
        arguments: list[Any] = [*tensors, *sizes, *self._fixed]
        for index, form in self._present:
            tensor = arguments[index]
            arguments[index] = form(tensor, tensor.data_ptr())
        return arguments

    def arguments(self, tensors: Sequence[Tensor | None], sizes: Sequence[int]) -> list[Any]:
        pairs = zip(self._operands, tensors, strict=True)
        return [*(t if t is None else form(t, t) for form, t in pairs), *sizes, *self._fixed]

    def _dispatch(
        self, programs: int, tensors: Sequence[Tensor | None], sizes: Sequence[int]
    ) -> None:
        try:
            compiled = self.kernel[(programs,)](*self.arguments(tensors, sizes), **self.options)
        except OutOfResources as error:
            raise NotImplementedError(
                f"block_m, block_n and num_stages need {error.required:,} of {error.name}, "
                f"and this GPU has {error.limit:,}"
            ) from None
        if self._tiling:
            _tile_log.debug("%(sums)s in tiles of %(block_m)d × %(block_n)d", self._tiling)
        if not INTERPRETED:
            self._present = [
                (i, form) for i, form in enumerate(self._operands) if tensors[i] is not None
            ]
            self._device = torch.cuda.current_device()
            self._stream_on = triton.runtime.driver.active.get_current_stream
            self._launcher = split_launcher(compiled)


@lru_cache
def kinds_of(strides: tuple[int, ...]) -> tuple[int, ...]:
    """What Triton and TMA tell apart. A stride's own size often follows a length."""
    return tuple([s if s < 16 or s >> 31 else 16 + s % 16 for s in strides])


def run_on(device: int, run: Callable[..., None], *arguments: Any) -> None:
    """Triton launches on the current device."""
    if device < 0 or device == current_device():
        run(*arguments)
    else:
        with torch.cuda.device(device):
            run(*arguments)
