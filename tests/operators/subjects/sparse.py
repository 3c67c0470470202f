"""Attention on chosen keys, written apart from the harness, and ways to get it wrong."""

import torch


def attention(q, k, v, *, causal, indices, mistake, window=None, scale=None, sinks=None, **packing):
    if not packing:
        requests = zip(*(x.transpose(1, 2) for x in (q, k, v)), indices, strict=True)
        outs = [_one_request(*each, scale, sinks, mistake) for each in requests]
        return torch.stack(outs).transpose(1, 2)
    starts = packing["cu_seqlens_q"][1:-1].tolist()
    if "page_table" in packing:
        keys, values = (x[packing["page_table"]].flatten(1, 2) for x in (k, v))
    elif mistake == "counts_from_the_batchs_start":
        keys, values = ([x] * (len(starts) + 1) for x in (k, v))
    else:
        keys, values = (x.tensor_split(packing["cu_seqlens_k"][1:-1].tolist()) for x in (k, v))
    requests = zip(q.tensor_split(starts), keys, values, indices.tensor_split(starts), strict=True)
    return torch.cat([_one_request(*each, scale, sinks, mistake) for each in requests])


def _one_request(q, k, v, indices, scale, sinks, mistake):
    indices = indices.clone()
    match mistake:
        case "drops_the_last_slot":
            indices[:, -1] = -1
        case "takes_unused_for_the_first_key":
            indices.clamp_min_(0)
        case "shares_a_neighbours_keys":
            indices[-1] = indices[-2]
        case "sees_every_key":
            indices = torch.arange(len(k), device=k.device).expand(len(q), -1)
        case "always_adds_the_first_key":
            first = (indices == 0).any(1, keepdim=True).int() * -1
            indices = torch.cat([indices, first], 1)
    group = q.shape[1] // k.shape[1]
    keys, values = (x.float()[indices.clamp_min(0)].repeat_interleave(group, 2) for x in (k, v))
    scores = torch.einsum("qhd,qkhd->qhk", q.float(), keys) * (scale or q.shape[-1] ** -0.5)
    scores = scores.masked_fill(indices[:, None] < 0, -torch.inf)
    sink = scores.new_tensor(-1e30) if sinks is None else sinks[:, None]
    weights = torch.cat([scores, sink.expand(*scores.shape[:2], 1)], 2).softmax(2)[..., :-1]
    return torch.einsum("qhk,qkhd->qhd", weights, values).to(q.dtype)
