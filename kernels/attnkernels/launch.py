"""Launching a kernel many times on tensors of one shape, at little cost to the host."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime.errors import OutOfResources

from attnkernels.compat import INTERPRETED, has_descriptors, split_launcher
from attnkernels.operands import Operand

# Kernel arguments that vary with the problem's size. Triton would compile for each of 1,
# a multiple of 16, and the rest.
SIZES = (
    *("batch", "heads", "group", "rows", "columns", "splits", "behind", "ahead"),
    *("pages", "capacity", "workers", "longest", "tail", "jobs", "tiles"),
)

MOST_ADDRESSES = 256  # a model calls one shape from each of its layers

_hooks = triton.knobs.runtime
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
    alignment, and which strides are 1 or a multiple of 16. TMA descriptors are slow to encode, and
    torch's allocator hands out the same addresses again and again, so they are kept. No tensor is.
    """

    def __init__(
        self, kernel: Any, operands: Sequence[Operand], *fixed: Any, **options: Any
    ) -> None:
        self.kernel = kernel
        self.options = {"enable_fp_fusion": True, **options}  # Triton means to change its default
        self._operands, self._fixed = operands, fixed
        self._launcher: tuple[Callable[..., Any], Callable[..., None]] | None = None
        self._finished: dict[tuple[Any, ...], Any] = {}
        self._tiling: dict[str, Any] = {}

    def reporting(self, **tiling: Any) -> "Launch":
        """Says how it cuts its work. A launch that goes through Triton's dispatch logs that."""
        self._tiling |= tiling
        return self

    def __call__(self, programs: int, tensors: Sequence[Tensor | None], *sizes: int) -> None:
        # Each is a chain of hooks, unless someone has put a plain function or None in its place.
        enter, leave = _hooks.launch_enter_hook, _hooks.launch_exit_hook
        if not self._launcher or getattr(enter, "calls", enter) or getattr(leave, "calls", leave):
            self._dispatch(programs, tensors, sizes)  # a profiler that hooks Triton sees ours too
            return
        finish, launch = self._launcher
        stream = self._stream_on(self._device)
        if not self._has_descriptors:
            launch(*finish(programs, stream, self._by_address(tensors, sizes)))
            return
        places = [(t.data_ptr(), t.shape, t.stride()) for t in tensors if t is not None]
        key = (stream, programs, sizes, *places)
        finished = self._finished.get(key)
        if finished is None:
            if len(self._finished) >= MOST_ADDRESSES:
                self._finished.clear()
            finished = finish(programs, stream, self._by_address(tensors, sizes))
            self._finished[key] = finished
        launch(*finished)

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
            self._has_descriptors = has_descriptors(compiled)
            self._launcher = split_launcher(compiled)
