"""The operators' derivatives: the first in reverse mode. Every other is refused, never zero."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from attnkernels.compat import OperatorFunction, below_autograd, never_compiled
from attnkernels.ops import backward_op, forward_op, sort_arguments
from attnkernels.options import Options
from attnkernels.problem import NO_EXTRAS, Extras, Saved

NO_FORWARD_MODE = (
    "flash_attention has no forward-mode derivative (jvp, jacfwd, dual tensors): "
    "use reverse mode, or naive_attention"
)
NO_SECOND_DERIVATIVE = "flash_attention has no second derivative"


def save(ctx: Any, tensors: tuple[Tensor | None, ...], options: Options, extras: Extras) -> None:
    """`tensors` are q, k, v, the output and lse."""
    ctx.options = options
    ctx.save_for_backward(*tensors, *(() if extras is NO_EXTRAS else extras))
    ctx.set_materialize_grads(False)


def restore(
    ctx: Any, d_out: Tensor | None, d_lse: Tensor | None, learns_bias: bool
) -> tuple[Saved, Options, Extras]:
    q, k, v, out, lse, *extras = ctx.saved_tensors
    d_out = torch.zeros_like(out) if d_out is None else d_out
    options = ctx.options._replace(learns_bias=True) if learns_bias else ctx.options
    return Saved(q, k, v, out, d_out, lse, d_lse), options, Extras(*extras) if extras else NO_EXTRAS


def gradients_by_operator(saved: Saved, options: Options, extras: Extras) -> tuple[Any, ...]:
    *gradients, d_sinks, d_bias = backward_op(*saved, *options, *extras)
    d_sinks = None if extras.sinks is None else d_sinks
    return *gradients, d_sinks, d_bias if options.learns_bias else None


class Attention(OperatorFunction):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        save(ctx, (*inputs[:3], *output), *sort_arguments(inputs[3:]))

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return Attention.for_the_next_level(forward_op, *arguments)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
        needs = sort_arguments(ctx.needs_input_grad[3:])[1]
        restored = restore(ctx, d_out, d_lse, bool(needs.bias))
        *d_qkv, d_sinks, d_bias = gradients_by_operator(*restored)
        gradients = (*d_qkv, *(None for _ in ctx.options), *Extras(d_sinks, bias=d_bias))
        return gradients[: len(ctx.needs_input_grad)]


class Gradients(OperatorFunction):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        return Gradients.for_the_next_level(backward_op, *arguments)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise NotImplementedError(NO_SECOND_DERIVATIVE)


def _register(op: Any, function: type[OperatorFunction], refusal: str) -> None:
    """torch.library.register_autograd drops tangents without a word, and fails under func.grad."""

    @torch.library.impl(op.name(), "Autograd")
    @never_compiled  # or torch.compile, on falling back to Python, would trace the launch
    def with_autograd(*arguments: Any) -> Any:
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise NotImplementedError(refusal)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return function.at_this_level(*arguments)
        return below_autograd(op, *arguments)


_register(forward_op, Attention, NO_FORWARD_MODE)
_register(backward_op, Gradients, NO_SECOND_DERIVATIVE)
