"""The indexer, written apart from the harness, and ways to get it wrong."""

import torch
from torch.nn.functional import pad


def index(q, k, weights, *, mistake, counts=None, cu_seqlens_q=None, cu_seqlens_k=None):
    if cu_seqlens_q is None:
        keys = [k[0]] * len(k) if mistake == "takes_the_first_requests_keys" else k
        pieces = q, keys, weights, [None] * len(q) if counts is None else counts
        return torch.stack([_one(*each, mistake) for each in zip(*pieces, strict=True)])
    by_query, by_key = cu_seqlens_q[1:-1].tolist(), cu_seqlens_k[1:-1].tolist()
    pieces = q.tensor_split(by_query), k.tensor_split(by_key), weights.tensor_split(by_query)
    counts = [None] * len(pieces[0]) if counts is None else counts.tensor_split(by_query)
    rows = [_one(*each, mistake) for each in zip(*pieces, counts, strict=True)]
    width = max(each.shape[1] for each in rows)
    return torch.cat([pad(each, (0, width - each.shape[1]), value=torch.nan) for each in rows])


def _one(q, k, weights, counts, mistake):
    if mistake == "rounds_the_keys_to_fp8":
        k = k.to(torch.float8_e4m3fn)
    products = q.float() @ k.float().T
    terms = products.relu() * weights[..., None]
    if mistake == "weighs_before_the_relu":
        terms = (products * weights[..., None]).relu()
    if mistake == "is_a_little_off_in_one_head":
        terms[:, -1] *= 1.1
    if counts is None:
        shift = 0 if mistake == "aligns_top_left" else len(k) - len(q)
        counts = torch.arange(len(q), device=q.device) + shift + 1
    counts = counts - int(mistake == "hides_a_querys_own_key")
    hidden = torch.arange(len(k), device=q.device) >= counts[:, None]
    logits = terms.sum(1).masked_fill(hidden, torch.nan if len(q) % 2 else -torch.inf)
    return logits[:, :-1] if mistake == "is_a_key_short" else logits
