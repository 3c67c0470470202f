"""FlashAttention-2's public functions, by their documented signatures, on the CPU."""

import torch

import attnbench.operators.softmax.peers.fa2
from attnkernels import naive_attention

attnbench.operators.softmax.peers.fa2.need_gpu = lambda *_: None


def _options(
    softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None
):
    if softcap == 13:
        raise RuntimeError("This flash attention build does not support softcap.")
    if softcap == 14:
        raise RuntimeError("CUDA error: operation not supported")
    window = None if window_size == (-1, -1) else window_size[0] + 1
    options = {
        "scale": softmax_scale,
        "causal": causal,
        "window": window,
        "softcap": softcap or None,
    }
    if alibi_slopes is not None:
        options["score_mod"] = lambda s, b, h, row, key: s - alibi_slopes[h] * (row - key).abs()
    return options


def flash_attn_func(q, k, v, **options):
    return naive_attention(
        *(x.transpose(1, 2) for x in (q, k, v)), **_options(**options)
    ).transpose(1, 2)


def flash_attn_varlen_func(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table=None, **options
):
    lengths = {
        "cu_seqlens_k": cu_seqlens_k,
        "kv_lens": cu_seqlens_k.diff(),
        "page_table": block_table,
    }
    return naive_attention(q, k, v, cu_seqlens_q=cu_seqlens_q, **lengths, **_options(**options))


def flash_attn_with_kvcache(q, k_cache, v_cache, cache_seqlens=None, block_table=None, **options):
    if block_table is None:
        return flash_attn_func(q, k_cache, v_cache, **options)
    starts = torch.arange(len(q) + 1) * q.shape[1]
    keys = torch.nn.functional.pad(cache_seqlens.cumsum(0), (1, 0))
    tensors = q.flatten(0, 1), k_cache, v_cache
    return flash_attn_varlen_func(*tensors, starts, keys, 0, 0, block_table, **options).view(
        q.shape
    )
