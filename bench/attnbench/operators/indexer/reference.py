"""The indexer in plain torch: logits[i, j] = Σₕ weights[i, h] · relu(q[i, h] · k[j])."""

from itertools import pairwise

import torch
from torch import Tensor

SCORES_AT_ONCE = 2**27


def index(
    q: Tensor,
    k: Tensor,
    weights: Tensor,
    *,
    counts: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
) -> Tensor:
    """Logits of shape (batch, seq, keys), in the weights' dtype.

    q:        (batch, seq, heads, d)
    k:        (batch, keys, d)
    weights:  (batch, seq, heads)
    counts:   (batch, seq), the keys that each query sees. The logits of the others are then 0

    Otherwise the last query sees the last key, and logits after a query's own key mean nothing.
    Packed requests have no batch axis, and each row of logits starts at its request's first key.
    """
    if q.element_size() == 1:  # torch multiplies no FP8, and bf16 holds it exactly
        q, k = q.bfloat16(), k.bfloat16()
    if cu_seqlens_q is None or cu_seqlens_k is None:
        logits = weights.new_empty((*q.shape[:2], k.shape[1]))
        _fill(logits, q, k, weights, counts)
        return logits
    logits = weights.new_empty((len(q), int(cu_seqlens_k.diff().max())))
    spans = [[slice(*ends) for ends in pairwise(x.tolist())] for x in (cu_seqlens_q, cu_seqlens_k)]
    for rows, keys in zip(*spans, strict=True):
        own = None if counts is None else counts[None, rows]
        _fill(logits[None, rows], q[None, rows], k[None, keys], weights[None, rows], own)
    return logits


def _fill(logits: Tensor, q: Tensor, k: Tensor, weights: Tensor, counts: Tensor | None) -> None:
    (batch, queries, heads, _), keys = q.shape, k.shape[1]
    step = max(SCORES_AT_ONCE // (batch * heads * keys), 1)
    for first in range(0, queries, step):
        rows, last = slice(first, first + step), min(first + step + keys - queries, keys)
        seen = slice(last if counts is None else int(counts[:, rows].max()))
        scores = torch.einsum("bqhd,bkd->bqhk", q[:, rows], k[:, seen]).relu_()
        summed = weights[:, rows, None].to(scores.dtype) @ scores
        logits[:, rows, seen] = summed.squeeze(2)
    if counts is not None:
        logits.masked_fill_(torch.arange(logits.shape[2], device=q.device) >= counts[..., None], 0)
