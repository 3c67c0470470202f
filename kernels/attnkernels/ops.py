"""The kernels as torch operators, for torch.compile, vmap and whatever else traces."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnkernels import dispatch
from attnkernels.dispatch import Options
from attnkernels.problem import Saved

_OPTIONS = (
    "bool causal, float? scale, SymInt? window, str? path, "
    "int? block_m, int? block_n, int? num_warps, int? num_stages"
)
FORWARD, BACKWARD = "attnkernels::flash_attention", "attnkernels::flash_attention_backward"

torch.library.define(FORWARD, f"(Tensor q, Tensor k, Tensor v, {_OPTIONS}) -> (Tensor, Tensor)")
torch.library.define(
    BACKWARD,
    "(Tensor q, Tensor k, Tensor v, Tensor out, Tensor d_out, Tensor lse, Tensor? d_lse, "
    f"{_OPTIONS}) -> (Tensor, Tensor, Tensor)",
)
forward_op = torch.ops.attnkernels.flash_attention.default
backward_op = torch.ops.attnkernels.flash_attention_backward.default


def new_lse(q: Tensor) -> Tensor:
    return q.new_empty(q.shape[:3], dtype=torch.float32)


@torch.library.impl(FORWARD, "default")
def _forward(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    lse = new_lse(q)
    return dispatch.forward(q, k, v, lse, Options(*options)), lse


@torch.library.impl(BACKWARD, "default")
def _backward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    count = len(Saved._fields)
    return dispatch.backward(Saved(*arguments[:count]), Options(*arguments[count:]))


@torch.library.register_fake(FORWARD)
def _forward_shapes(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(q), new_lse(q)


@torch.library.register_fake(BACKWARD)
def _backward_shapes(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)


def _in_one_batch(
    op: Callable[..., Any], info: Any, dims: tuple[int | None, ...], *arguments: Any
) -> tuple[tuple[Tensor, ...], int]:
    """vmap's dimension joins the batch, so that one launch does it all."""
    size = info.batch_size

    def stacked(tensor: Tensor, dim: int | None) -> Tensor:
        # A copy, as TMA cannot take a stride of 0.
        return tensor.repeat(size, *[1] * tensor.dim()) if dim is None else tensor.movedim(dim, 0)

    joined = [
        stacked(argument, dim).flatten(0, 1) if isinstance(argument, Tensor) else argument
        for argument, dim in zip(arguments, dims, strict=True)
    ]
    sizes = size, arguments[0].shape[1 if dims[0] == 0 else 0]
    return tuple(result.unflatten(0, sizes) for result in op(*joined)), 0


torch.library.register_vmap(FORWARD, partial(_in_one_batch, forward_op))
torch.library.register_vmap(BACKWARD, partial(_in_one_batch, backward_op))
