"""The way round torch's dispatcher, whose host time is more than a short kernel's own."""

from typing import Any

import torch
from torch import Tensor

from attnkernels import dispatch
from attnkernels.compat import is_eager
from attnkernels.derivatives import gradients_by_operator, restore, save
from attnkernels.options import Options
from attnkernels.problem import Extras


def are_plain(*tensors: Tensor | None) -> bool:
    """Whether each one's memory holds just its values. Autograd has several kinds that do not."""
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in (Tensor, torch.nn.Parameter)
            or tensor.is_neg()
            or not _has_memory(tensor)
        ):
            return False
    return True


def _has_memory(tensor: Tensor) -> bool:
    try:
        # The storage of a meta tensor, or of autograd's lazy zeros, starts at address 0.
        return tensor.data_ptr() > tensor.storage_offset() * tensor.itemsize
    except RuntimeError:  # a wrapper, as from vmap, has no storage
        return False


class EagerAttention(torch.autograd.Function):
    """With no `setup_context`, as `apply` would then inspect `forward`'s signature at each call."""

    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        sinks: Tensor | None,  # these two are also in `extras`, where autograd does not look
        bias: Tensor | None,
        options: Options,
        extras: Extras,
    ) -> Any:
        output = dispatch.forward(q, k, v, options, extras, with_lse=True)
        save(ctx, (q, k, v, *output), options, extras)
        return output

    @staticmethod
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
        saved, options, extras = restore(ctx, d_out, d_lse, ctx.needs_input_grad[4])
        # Gradients are enabled here for a second derivative, which the operator refuses.
        if is_eager() and not torch.is_grad_enabled() and are_plain(saved.q, saved.d_out, d_lse):
            return *dispatch.backward(saved, options, extras), None, None
        return *gradients_by_operator(saved, options, extras), None, None
