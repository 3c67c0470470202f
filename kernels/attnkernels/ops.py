"""The kernels as torch operators, for torch.compile, vmap and whatever else traces."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnkernels import dispatch
from attnkernels.options import Options
from attnkernels.problem import Extras, Saved

_REST = (
    "bool causal, float? scale, SymInt? window, SymInt? ahead, str? path, "
    "int? block_m, int? block_n, int? num_warps, int? num_stages, float? softcap=None, "
    "float? dropout=None, bool learns_bias=False, bool deterministic=False, "
    "bool batch_invariant=False, SymInt? max_seqlen_q=None, SymInt? max_seqlen_k=None, "
) + ", ".join(f"Tensor? {name}=None" for name in Extras._fields)
FORWARD, BACKWARD = "attnkernels::flash_attention", "attnkernels::flash_attention_backward"
SAVED = len(Saved._fields)

torch.library.define(FORWARD, f"(Tensor q, Tensor k, Tensor v, {_REST}) -> (Tensor, Tensor)")
torch.library.define(
    BACKWARD,
    "(Tensor q, Tensor k, Tensor v, Tensor out, Tensor d_out, Tensor lse, Tensor? d_lse, "
    f"{_REST}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)
forward_op = torch.ops.attnkernels.flash_attention.default
backward_op = torch.ops.attnkernels.flash_attention_backward.default


def sort_arguments(rest: Sequence[Any]) -> tuple[Options, Extras]:
    """The dispatcher leaves out the last ones, if they have their defaults."""
    count = len(Options._fields)
    return Options(*rest[:count]), Extras(*rest[count:])


@torch.library.impl(FORWARD, "default")
def _forward(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor | None]:
    return dispatch.forward(q, k, v, *sort_arguments(rest), with_lse=True)


@torch.library.impl(BACKWARD, "default")
def _backward(*arguments: Any) -> tuple[Tensor, ...]:
    saved = Saved(*arguments[:SAVED])
    gradients = dispatch.backward(saved, *sort_arguments(arguments[SAVED:]))
    return tuple(saved.lse.new_empty(0) if each is None else each for each in gradients)


@torch.library.register_fake(FORWARD)
def _forward_shapes(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return dispatch.new_output(q, v), dispatch.new_lse(q)


@torch.library.register_fake(BACKWARD)
def _backward_shapes(*arguments: Any) -> tuple[Tensor, ...]:
    saved, (options, extras) = Saved(*arguments[:SAVED]), sort_arguments(arguments[SAVED:])
    learnt = extras.sinks, extras.bias if options.learns_bias else None
    others = (saved.lse.new_empty(0) if t is None else t.new_empty(t.shape) for t in learnt)
    return *map(torch.empty_like, saved[:3]), *others


def _mapped(
    op: Callable[..., Any], leading: int, info: Any, dims: tuple[int | None, ...], *arguments: Any
) -> tuple[tuple[Tensor, ...], tuple[int | None, ...]]:
    """vmap's dimension joins the batch, so that one launch does it all, where that can be."""
    size = info.batch_size

    def stacked(argument: Any, dim: int | None) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        # A copy, as TMA cannot take a stride of 0.
        return (
            argument.repeat(size, *[1] * argument.dim())
            if dim is None
            else argument.movedim(dim, 0)
        )

    stacks = list(map(stacked, arguments, dims))
    if any(isinstance(argument, Tensor) for argument in arguments[leading:]):
        calls = [op(*(s[i] if isinstance(s, Tensor) else s for s in stacks)) for i in range(size)]
        results = tuple(map(torch.stack, zip(*calls, strict=True)))
        return results, (0,) * len(results)
    results = op(*(s.flatten(0, 1) if isinstance(s, Tensor) else s for s in stacks))
    split = tuple(result.unflatten(0, stacks[0].shape[:2]) for result in results[:3])
    return (*split, *results[3:]), (*(0 for _ in split), *(None for _ in results[3:]))


torch.library.register_vmap(FORWARD, partial(_mapped, forward_op, 3))
torch.library.register_vmap(BACKWARD, partial(_mapped, backward_op, SAVED))
