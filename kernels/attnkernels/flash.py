"""The public entry to the flash kernels."""

from typing import Any, Literal

import torch
from torch import Tensor

from attnkernels import dispatch
from attnkernels.compat import INTERPRETED
from attnkernels.dispatch import Options
from attnkernels.eager import EagerAttention, are_plain, is_eager
from attnkernels.ops import forward_op, new_lse
from attnkernels.problem import DTYPES


def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    return_lse: bool = False,
    path: Literal["hopper", "portable"] | None = None,
    block_m: int | None = None,
    block_n: int | None = None,
    num_warps: int | None = None,
    num_stages: int | None = None,
) -> Any:
    """softmax(scale · QKᵀ) V, exactly, in memory linear in the sequence length.

    Args:
        q: (batch, heads, queries, head_dim), in fp16, bf16 or fp32, with any strides.
        k: (batch, kv_heads, keys, head_dim), where kv_heads divides heads.
        v: like `k`.
        causal: hide later keys, with the last query aligned to the last key.
        scale: 1 / sqrt(head_dim) by default.
        window: with `causal`, keep only each query's last `window` visible keys.
        return_lse: also return each row's natural log-sum-exp, (batch, heads, queries) in fp32.
        path: insist on one family of kernels. By default the fastest that covers the call runs.
        block_m: the queries in a tile of the forward pass. Like the next three, it is tuned by
            default, and raises NotImplementedError if the tiles do not fit the GPU.
        block_n: the keys in a tile.
        num_warps: the warps that compute a tile.
        num_stages: how many tiles of K and V are in flight.

    Returns:
        The output, laid out like `q`, or (output, lse). A row that sees no key gives 0 and -inf.
    """
    options = Options(causal, scale, window, path, block_m, block_n, num_warps, num_stages)
    if _is_plain_inference(q, k, v):
        # Straight to the kernel: an operator's dispatch would add to the host time.
        lse = new_lse(q) if return_lse else None
        out = dispatch.forward(q, k, v, lse, options)
    else:
        q, k, v = _autocast(q), _autocast(k), _autocast(v)
        dtype = dispatch.check(q, k, v, options).dtype
        if INTERPRETED and dtype == torch.bfloat16:  # the interpreter's bf16 is silently wrong
            q, k, v = q.float(), k.float(), v.float()
        if is_eager() and are_plain(q, k, v):
            out, lse = EagerAttention.apply(q, k, v, options)
        else:
            out, lse = forward_op(q, k, v, *options)
        out = out.to(dtype)
    return (out, lse) if return_lse else out


def _is_plain_inference(q: Tensor, k: Tensor, v: Tensor) -> bool:
    return (
        is_eager()
        and type(q) is type(k) is type(v) is Tensor
        and q.is_cuda
        and not INTERPRETED
        and not (
            torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
        )
        and not torch.is_autocast_enabled("cuda")
    )


def _autocast(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor) or tensor.dtype not in DTYPES:
        return tensor  # for `check` to name
    kind = tensor.device.type
    if kind in ("cuda", "cpu") and torch.is_autocast_enabled(kind):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor
