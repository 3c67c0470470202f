"""The indexer, written apart from the harness, and ways to get it wrong."""

import torch
from torch.nn.functional import pad


def index(q, k, weights, *, mistake, cu_seqlens_q=None, cu_seqlens_k=None):
    if cu_seqlens_q is None:
        keys = [k[0]] * len(k) if mistake == "takes_the_first_requests_keys" else k
        return torch.stack([_one(*each, mistake) for each in zip(q, keys, weights, strict=True)])
    starts = cu_seqlens_q, cu_seqlens_k, cu_seqlens_q
    pieces = (
        x.tensor_split(at[1:-1].tolist()) for x, at in zip((q, k, weights), starts, strict=True)
    )
    rows = [_one(*each, mistake) for each in zip(*pieces, strict=True)]
    width = max(each.shape[1] for each in rows)
    return torch.cat([pad(each, (0, width - each.shape[1]), value=torch.nan) for each in rows])


def _one(q, k, weights, mistake):
    if mistake == "rounds_the_keys_to_fp8":
        k = k.to(torch.float8_e4m3fn)
    products = q.float() @ k.float().T
    terms = products.relu() * weights[..., None]
    if mistake == "weighs_before_the_relu":
        terms = (products * weights[..., None]).relu()
    if mistake == "is_a_little_off_in_one_head":
        terms[:, -1] *= 1.1
    shift = len(k) - len(q)
    last = {"hides_a_querys_own_key": shift - 1, "aligns_top_left": 0}.get(mistake, shift)
    hidden = torch.ones(len(q), len(k), dtype=torch.bool, device=q.device).triu(last + 1)
    logits = terms.sum(1).masked_fill(hidden, torch.nan if len(q) % 2 else -torch.inf)
    return logits[:, :-1] if mistake == "is_a_key_short" else logits
