"""The way round torch's dispatcher, whose host time is more than a short kernel's own."""

from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_functorch_wrapped_tensor, is_legacy_batchedtensor
from torch.autograd import forward_ad

from attnkernels import dispatch
from attnkernels.derivatives import gradients_by_operator, restore, save
from attnkernels.options import Options
from attnkernels.problem import Extras


def is_eager() -> bool:
    """Whether nothing traces or transforms the call, and so needs to see an operator."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def are_plain(*tensors: Tensor | None) -> bool:
    """Whether each one's memory holds just its values. Autograd has several kinds that do not."""
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in (Tensor, torch.nn.Parameter)
            or tensor.is_meta
            or tensor.is_neg()
            or tensor._is_zerotensor()
            or is_legacy_batchedtensor(tensor)
            or is_functorch_wrapped_tensor(tensor)
        ):
            return False
    return True


class EagerAttention(torch.autograd.Function):
    """With no `setup_context`, as `apply` would then inspect `forward`'s signature at each call."""

    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        sinks: Tensor | None,  # also in `extras`, where autograd does not look
        options: Options,
        extras: Extras,
    ) -> Any:
        output = dispatch.forward(q, k, v, options, extras, with_lse=True)
        save(ctx, (q, k, v, *options, *extras), output)
        return output

    @staticmethod
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
        saved, options, extras = restore(ctx, d_out, d_lse)
        # Gradients are enabled here for a second derivative, which the operator refuses.
        if is_eager() and not torch.is_grad_enabled() and are_plain(saved.q, saved.d_out, d_lse):
            return *dispatch.backward(saved, options, extras), None, None
        return *gradients_by_operator(saved, options, extras), None, None
