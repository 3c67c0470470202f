"""Attention with every feature, written apart from the harness, and ways to get it wrong."""

import torch


def attention(q, k, v, *, causal, window=None, ignore=None, **given):
    """In fp32, one request and one head at a time. `ignore` names a keyword to leave out."""
    given.pop(ignore, None)
    dtype = torch.bfloat16 if q.element_size() == 1 else q.dtype
    q, k, v = (
        x.float() * given.get(f"{n}_scale", 1) for n, x in zip("qkv", (q, k, v), strict=True)
    )
    window = None if ignore == "window" else window + 1 if ignore == "the window's edge" else window
    if "cu_seqlens_q" not in given:
        requests = [[x.transpose(0, 1) for x in each] for each in zip(q, k, v, strict=True)]
    elif "page_table" in given:
        table = given["page_table"]
        if ignore == "the pages' order":
            table = torch.arange(table.numel()).view(table.shape) % len(k)
        lengths = given["kv_lens"].tolist() if "kv_lens" in given else [None] * len(table)
        caches = [
            [x[p].flatten(0, 1)[:n] for p, n in zip(table, lengths, strict=True)] for x in (k, v)
        ]
        requests = zip(_split(q, given["cu_seqlens_q"]), *caches, strict=True)
    elif "cu_seqlens_k" in given:
        caches = [_split(x, given["cu_seqlens_k"]) for x in (k, v)]
        requests = zip(_split(q, given["cu_seqlens_q"]), *caches, strict=True)
    else:
        requests = [(q, k, v)]
    outs = [_one_request(b, *each, causal, window, given) for b, each in enumerate(requests)]
    return (torch.cat(outs) if q.dim() == 3 else torch.stack(outs).transpose(1, 2)).to(dtype)


def _split(packed, starts):
    return packed.tensor_split(starts[1:-1].tolist())


def _one_request(request, q, k, v, causal, window, given):
    (rows, heads, size), (keys, kv_heads, _) = q.shape, k.shape
    row, key = torch.arange(rows, device=q.device)[:, None], torch.arange(keys, device=q.device)
    behind = row + keys - rows - key
    outs = []
    for head in range(heads):
        own = head * kv_heads // heads
        scores = q[:, head] @ k[:, own].T * given.get("scale", size**-0.5)
        where = (
            torch.tensor(request, device=q.device),
            torch.tensor(head, device=q.device),
            row,
            key,
        )
        if cap := given.get("softcap"):
            scores = cap * torch.tanh(scores / cap)
        if "score_mod" in given:
            scores = given["score_mod"](scores, *where)
        seen = ((behind >= 0) | (not causal)) & (behind.abs() < (window or rows + keys))
        if "indices" in given:
            seen = seen & (given["indices"][request, ..., None] == key).any(1)
        if "mask_mod" in given:
            seen = seen & given["mask_mod"](*where)
        sink = given["sinks"][head] if "sinks" in given else scores.new_tensor(-1e30)
        scores = torch.cat([scores.masked_fill(~seen, -torch.inf), sink.expand(rows, 1)], 1)
        outs.append(scores.softmax(1)[:, :-1] @ v[:, own])
    return torch.stack(outs, 1)


def plain(q, k, v, *, causal):
    return attention(q, k, v, causal=causal)


def scaled(q, k, v, *, causal, scale=None):
    return attention(q, k, v, causal=causal, scale=scale or q.shape[-1] ** -0.5)


def prepare(case, q, k, v, **given):
    return lambda: attention(q, k, v, causal=case.causal, window=case.window, **given)


def takes_k_for_v(q, k, v, *, causal):
    return attention(q, k, k, causal=causal)


def takes_the_end_of_k_for_v(q, k, v, *, causal):
    return attention(q, k, k[..., -v.shape[-1] :], causal=causal)


def swaps_the_scales(q, k, v, *, causal, k_scale, v_scale):
    return attention(q, k, v, causal=causal, k_scale=v_scale, v_scale=k_scale)


def takes_sinks_for_scores(q, k, v, *, causal, sinks, softcap):
    capped = softcap * (sinks / softcap).tanh()
    return attention(q, k, v, causal=causal, sinks=capped, softcap=softcap)


def returns_nothing(*indices):
    pass


def has_no_gradient_for_sinks(q, k, v, *, causal, sinks):
    return attention(q, k, v, causal=causal, sinks=sinks.detach())


def hides_one_pair(request, head, row, key):
    return (row != 37) | (key != 11)


def dilated(request, head, row, key):
    """It depends on every argument, and leaves some rows with no key."""
    return ((row - key) % (head + 2) == request % 2) & (row != 3)


def clips(score, request, head, row, key):
    return score.clamp(max=20)
