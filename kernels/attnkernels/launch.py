"""Launching a kernel many times on tensors of one shape, at little cost to the host."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime.errors import OutOfResources

from attnkernels.compat import INTERPRETED, split_launcher
from attnkernels.operands import Operand

# Kernel arguments that vary with the problem's size. Triton would compile for each of 1,
# a multiple of 16, and the rest.
SIZES = ("batch", "heads", "group", "rows", "columns", "low", "high", "splits", "length")

MOST_ADDRESSES = 256  # a model calls one shape from each of its layers

_hooks = triton.knobs.runtime
_tile_log = logging.getLogger("attnkernels.tiles")


class Constants:
    """The base of a frozen dataclass that a kernel takes as one compile-time argument."""

    def __post_init__(self) -> None:
        # Triton accepts a field in a shape only if it is a constexpr itself.
        vars(self).update({name: tl.constexpr(value) for name, value in vars(self).items()})


class Launch:
    """A kernel with its grid fixed, and all its arguments but the leading tensors.

    Only the first call goes through Triton's dispatch, which takes longer than a short kernel. So
    later tensors must match the first in dtype, shape, strides and alignment. Their addresses then
    decide every argument, TMA descriptors included, and torch's allocator hands out the same ones
    again and again: the finished arguments are kept by address. No tensor is kept.
    """

    def __init__(
        self, kernel: Any, programs: int, operands: Sequence[Operand], *fixed: Any, **options: Any
    ) -> None:
        self.kernel, self.grid = kernel, (programs, 1, 1)
        self.options = {"enable_fp_fusion": True, **options}  # Triton means to change its default
        self._operands, self._fixed = operands, fixed
        self._launcher: tuple[Callable[..., Any], Callable[..., None]] | None = None
        self._finished: dict[tuple[int | None, ...], Any] = {}
        self._tiling: dict[str, Any] = {}

    def reporting(self, **tiling: Any) -> "Launch":
        """Says how it cuts its work. A launch that goes through Triton's dispatch logs that."""
        self._tiling |= tiling
        return self

    def __call__(self, *tensors: Tensor | None) -> None:
        if self._launcher is None or _is_hooked():
            self._dispatch(tensors)  # a profiler that hooks Triton's launches sees ours too
            return
        finish, launch = self._launcher
        stream = torch._C._cuda_getCurrentRawStream(self._device)
        key = (stream, *[None if tensor is None else tensor.data_ptr() for tensor in tensors])
        finished = self._finished.get(key)
        if finished is None:
            if len(self._finished) >= MOST_ADDRESSES:
                self._finished.clear()
            arguments = map(_by_address, self.arguments(tensors))
            finished = self._finished[key] = finish(self.grid, stream, *arguments)
        launch(*finished)

    def arguments(self, tensors: Sequence[Tensor | None]) -> list[Any]:
        pairs = zip(self._operands, tensors, strict=True)
        return [*(None if tensor is None else form(tensor) for form, tensor in pairs), *self._fixed]

    def _dispatch(self, tensors: Sequence[Tensor | None]) -> None:
        try:
            compiled = self.kernel[self.grid](*self.arguments(tensors), **self.options)
        except OutOfResources as error:
            raise NotImplementedError(
                f"block_m, block_n and num_stages need {error.required:,} of {error.name}, "
                f"and this GPU has {error.limit:,}"
            ) from None
        if self._tiling:
            _tile_log.debug("%(sums)s in tiles of %(block_m)d × %(block_n)d", self._tiling)
        if not INTERPRETED:
            self._device = torch.cuda.current_device()
            self._launcher = split_launcher(compiled)


def _by_address(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_by_address, argument))
    return argument.data_ptr() if isinstance(argument, Tensor) else argument


def _is_hooked() -> bool:
    # A chain of hooks, unless someone has put a plain function or None in its place.
    enter, leave = _hooks.launch_enter_hook, _hooks.launch_exit_hook
    return bool(getattr(enter, "calls", enter) or getattr(leave, "calls", leave))
