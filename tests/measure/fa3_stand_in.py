"""FlashAttention-3's packed function on the CPU. The softcap says how its splits behave."""

import time

import attnbench.operators.softmax.peers.fa3
from attnkernels import naive_attention

attnbench.operators.softmax.peers.fa3.need_gpu = lambda *_: None

SLOW_SPLITS, SLOW_WHOLE, WRONG_SPLITS, WRONG_OR_REFUSED = 20, 21, 22, 23


def flash_attn_varlen_func(
    q, k, v, cu_seqlens_q, cu_seqlens_k, causal, softcap, num_splits, **options
):
    splits = num_splits == 0
    if splits and softcap == WRONG_OR_REFUSED:
        raise RuntimeError("This flash attention build does not support splits.")
    if splits == (softcap == SLOW_SPLITS):
        time.sleep(0.03)
    lengths = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    out = naive_attention(q, k, v, causal=causal, softcap=softcap, **lengths)
    return out + (softcap == WRONG_OR_REFUSED or (splits and softcap == WRONG_SPLITS))
