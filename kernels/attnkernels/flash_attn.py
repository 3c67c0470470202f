"""FlashAttention-2's two functions, with its arguments and their meaning."""

from typing import Any

from torch import Tensor

from attnkernels.common.band import UNBOUNDED
from attnkernels.flash import flash_attention, flash_attention_varlen

__all__ = ["flash_attn_func", "flash_attn_varlen_func"]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """The tensors are (batch, seq, heads, head_dim)."""
    options = _options(dropout_p, causal, window_size, softcap, deterministic, return_attn_probs)
    heads_first = (each.transpose(1, 2) for each in (q, k, v))
    result = flash_attention(*heads_first, scale=softmax_scale, alibi=alibi_slopes, **options)
    if return_attn_probs:
        return result[0].transpose(1, 2), result[1], None
    return result.transpose(1, 2)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """The tensors are (tokens, heads, head_dim). With `block_table`, k and v are in pages."""
    options = _options(dropout_p, causal, window_size, softcap, deterministic, return_attn_probs)
    if block_table is None:
        options["cu_seqlens_k"] = cu_seqlens_k
    else:
        options |= {"page_table": block_table, "kv_lens": cu_seqlens_k.diff()}
    result = flash_attention_varlen(
        q,
        k,
        v,
        cu_seqlens_q=cu_seqlens_q,
        max_seqlen_q=int(max_seqlen_q),
        max_seqlen_k=int(max_seqlen_k),
        scale=softmax_scale,
        alibi=alibi_slopes,
        **options,
    )
    return (*result, None) if return_attn_probs else result


def _options(
    dropout: float,
    causal: bool,
    sides: tuple[int, int],
    softcap: float,
    deterministic: bool,
    with_probabilities: bool,
) -> dict[str, Any]:
    if with_probabilities and dropout:
        raise NotImplementedError("return_attn_probs gives the lse, but not what dropout dropped")
    window = [UNBOUNDED if side < 0 else side for side in sides]
    return {
        "dropout": dropout,
        "causal": bool(causal),
        "window": None if max(sides) < 0 else window,
        "softcap": softcap or None,
        "deterministic": deterministic,
        "return_lse": with_probabilities,
    }
