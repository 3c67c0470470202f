"""The public entries to the flash kernels."""

from typing import Any, Literal

import torch
from torch import Tensor

from attnkernels import dispatch
from attnkernels.compat import INTERPRETED, is_eager
from attnkernels.eager import EagerAttention, are_plain
from attnkernels.mask import Mask, as_mask
from attnkernels.ops import forward_op
from attnkernels.options import Options, check
from attnkernels.problem import DTYPES, FP8, NO_EXTRAS, Extras, Window, sides_of

_NO_PAIRS = NO_EXTRAS[4:-4]


def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: Window = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    mask: Mask | Tensor | None = None,
    bias: Tensor | None = None,
    alibi: Tensor | None = None,
    dropout: float = 0.0,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
    deterministic: bool = False,
    path: Literal["hopper", "portable"] | None = None,
    block_m: int | None = None,
    block_n: int | None = None,
    num_warps: int | None = None,
    num_stages: int | None = None,
) -> Any:
    """softmax(scale · QKᵀ) V, exactly, in memory linear in the sequence length.

    Args:
        q: (batch, heads, queries, head_dim), in fp16, bf16, fp32 or FP8, with any strides.
        k: (batch, kv_heads, keys, head_dim), where kv_heads divides heads. In q's dtype or FP8.
        v: like `k`, but it may have another head size.
        causal: hide later keys, with the last query aligned to the last key.
        scale: 1 / sqrt(head_dim) by default.
        window: keep only the keys that are less than this far from each query, or, as
            (before, after), at most so many on either side of it.
        softcap: c; scores become c · tanh(score / c), after scaling.
        sinks: (heads,), one more logit in each head's softmax, with no value.
        mask: what `make_mask` gives, or a bool tensor that broadcasts to (batch, heads, queries,
            keys). A query sees the keys where it is True, of those that `causal` and `window` keep.
        bias: broadcasts likewise, and is added to the scores after scaling and the softcap.
        alibi: (heads,) or (batch, heads): slopes. Each score loses its head's slope times the
            distance from the query to the key.
        dropout: the share of the weights that is dropped, by torch's generator.
        q_scale: an fp32 tensor of one number, which the values of an FP8 q are multiplied by.
        k_scale: the same for k.
        v_scale: the same for v.
        return_lse: also return each row's natural log-sum-exp, (batch, heads, queries) in fp32.
        batch_invariant: make each row's output and lse depend on nothing but its own query, keys
            and values. They then have the same bits in any batch, dense, packed or paged, and
            whether the row is prefilled or decoded. Few long requests take longer so.
        deterministic: make the gradients the same bits at each run, as they also are under
            `torch.use_deterministic_algorithms`. The backward pass may then take longer.
        path: insist on one family of kernels. By default the fastest that covers the call runs.
        block_m: the queries in a tile of the forward pass. Like the next three, it is tuned by
            default, and raises NotImplementedError if the tiles do not fit the GPU.
        block_n: the keys in a tile.
        num_warps: the warps that compute a tile.
        num_stages: how many tiles of K and V are in flight.

    Returns:
        The output, laid out like `q`, or (output, lse). A row that sees no key gives 0 and -inf.
        If q is FP8, the output is bf16.
    """
    sides, knobs = sides_of(window, causal), (block_m, block_n, num_warps, num_stages)
    options = Options(
        causal, scale, *sides, path, *knobs, softcap, None, False, deterministic, batch_invariant
    )
    is_bare = sinks is q_scale is k_scale is v_scale is None
    extras = NO_EXTRAS if is_bare else Extras(sinks, q_scale, k_scale, v_scale)
    if not (mask is bias is alibi is None and dropout == 0):
        options, extras = _with_pairs(q, k, v, options, extras, mask, bias, alibi, dropout)
    return _attend(q, k, v, options, extras, return_lse)


def flash_attention_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    cu_seqlens_k: Tensor | None = None,
    page_table: Tensor | None = None,
    kv_lens: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    window: Window = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    alibi: Tensor | None = None,
    dropout: float = 0.0,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
    deterministic: bool = False,
    path: Literal["hopper", "portable"] | None = None,
    block_m: int | None = None,
    block_n: int | None = None,
    num_warps: int | None = None,
    num_stages: int | None = None,
) -> Any:
    """`flash_attention` for requests of unequal lengths, with their keys packed or in pages.

    The lengths are int32, and are read only on the device. Other arguments are as for
    `flash_attention`.

    Args:
        q: (tokens, heads, head_dim): one request's queries after another's.
        k: (keys, kv_heads, head_dim), or with `page_table` (pages, page_size, kv_heads, head_dim).
        v: like `k`, but it may have another head size.
        cu_seqlens_q: (requests + 1,): where each request's queries start, and the last one's end.
        max_seqlen_q: the most queries in a request. It chooses the tiles: if it is wrong, the call
            is slower, but right.
        max_seqlen_k: the same for keys.
        cu_seqlens_k: like `cu_seqlens_q`, for packed keys.
        page_table: (requests, most pages): each request's pages, in order. No backward pass.
        kv_lens: (requests,): with `page_table`, each request's keys, the newest included.
        alibi: (heads,) or (requests, heads).

    Returns:
        The output, packed like `q`, or (output, lse) with lse as (heads, tokens). Tokens outside
        every request are rows that see no key.
    """
    if cu_seqlens_q is None:
        raise TypeError("cu_seqlens_q must be a tensor, not None")
    sides, knobs = sides_of(window, causal), (block_m, block_n, num_warps, num_stages)
    longest = max_seqlen_q, max_seqlen_k
    options = Options(
        causal,
        scale,
        *sides,
        path,
        *knobs,
        softcap,
        None,
        False,
        deterministic,
        batch_invariant,
        *longest,
    )
    lengths = (cu_seqlens_q, cu_seqlens_k, page_table, kv_lens)
    extras = Extras(sinks, q_scale, k_scale, v_scale, *_NO_PAIRS, *lengths)
    if not (alibi is None and dropout == 0):
        options, extras = _with_pairs(q, k, v, options, extras, None, None, alibi, dropout)
    return _attend(q, k, v, options, extras, return_lse)


def _with_pairs(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Options,
    extras: Extras,
    mask: Mask | Tensor | None,
    bias: Tensor | None,
    alibi: Tensor | None,
    dropout: float,
) -> tuple[Options, Extras]:
    """In the forms that the kernels take."""
    if not all(isinstance(each, Tensor) and each.dim() > 2 for each in (q, k)) or (
        mask is not None and not q.dim() == k.dim() == 4
    ):
        check(q, k, v, options, extras)  # names the bad argument
    if isinstance(bias, Tensor):
        bias = bias[(None,) * (4 - bias.dim())].resolve_neg()
    if isinstance(alibi, Tensor):
        if alibi.requires_grad and torch.is_grad_enabled():
            raise NotImplementedError("alibi has no gradient: detach it, or give it as `bias`")
        alibi = torch.atleast_1d(alibi).resolve_neg()
    seed = None
    if dropout:
        seed = torch.randint(2**62, (1,), device=q.device)
        options = options._replace(dropout=dropout)
    blocks = (None,) * 3 if mask is None else as_mask(mask, (*q.shape[:3], k.shape[2]))[1:]
    return options, Extras._make((*extras[:4], bias, alibi, seed, *blocks, *extras[-4:]))


def _attend(
    q: Tensor, k: Tensor, v: Tensor, options: Options, extras: Extras, return_lse: bool
) -> Any:
    if _is_plain_inference(q, k, v, extras):
        # Straight to the kernel: an operator's dispatch would add to the host time.
        out, lse = dispatch.forward(q, k, v, options, extras, return_lse)
        return (out, lse) if return_lse else out
    if torch.is_autocast_enabled() or INTERPRETED:
        q, k, v = _autocast(q), _autocast(k), _autocast(v)
    if INTERPRETED and check(q, k, v, options, extras).dtype in (torch.bfloat16, FP8):
        q, k, v, extras = _in_fp32(q, k, v, extras)
        out, lse = _with_derivatives(q, k, v, extras, options)
        out = out.bfloat16()
    else:
        out, lse = _with_derivatives(q, k, v, extras, options)
    return (out, lse) if return_lse else out


def _with_derivatives(q: Tensor, k: Tensor, v: Tensor, extras: Extras, options: Options) -> Any:
    if is_eager() and are_plain(q, k, v, extras.sinks, extras.bias):
        # Checked only when its plan is made, which saves a third of the host time.
        return EagerAttention.apply(q, k, v, extras.sinks, extras.bias, options, extras)
    check(q, k, v, options, extras)
    return forward_op(q, k, v, *options, *extras)


def _is_plain_inference(q: Tensor, k: Tensor, v: Tensor, extras: Extras) -> bool:
    return (
        is_eager()
        and type(q) is type(k) is type(v) is Tensor
        and q.is_cuda
        and not INTERPRETED
        and not (q.is_neg() or k.is_neg() or v.is_neg())  # the sign is not in their memory
        and not (
            torch.is_grad_enabled()
            and (
                q.requires_grad
                or k.requires_grad
                or v.requires_grad
                or getattr(extras.sinks, "requires_grad", False)
                or getattr(extras.bias, "requires_grad", False)
            )
        )
        and not torch.is_autocast_enabled()  # on CUDA; naming the device takes twice the time
    )


def _in_fp32(q: Tensor, k: Tensor, v: Tensor, extras: Extras) -> tuple[Any, ...]:
    """The interpreter's bf16 is silently wrong."""
    pairs = zip((q, k, v), (extras.q_scale, extras.k_scale, extras.v_scale), strict=True)
    wide = [t.float() if factor is None else t.float() * factor.reshape(()) for t, factor in pairs]
    return *wide, extras._replace(q_scale=None, k_scale=None, v_scale=None)


def _autocast(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor) or tensor.dtype not in DTYPES:
        return tensor  # for `check` to name
    kind = tensor.device.type
    if kind in ("cuda", "cpu") and torch.is_autocast_enabled(kind):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor
