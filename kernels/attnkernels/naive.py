"""Standard attention: the baseline that writes all N×N scores to memory."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from attnkernels.problem import Problem, Window, describe, sides_of


def naive_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: Window = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    alibi: Tensor | None = None,
    dropout: float = 0.0,
    mask_mod: Callable[..., Tensor] | None = None,
    score_mod: Callable[..., Tensor] | None = None,
    indices: Tensor | None = None,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    page_table: Tensor | None = None,
    kv_lens: Tensor | None = None,
) -> Tensor:
    """Attention in three steps, in the inputs' dtype: S = QKᵀ, P = softmax(S), O = PV.

    S and P are each written once and read once: the scale is part of the first product. A mask
    costs one more pass over S, in place. Arguments are as for `flash_attention`, and:

    Args:
        v: may have another head size than `k`.
        softcap: c; scores become c · tanh(score / c), after scaling.
        sinks: (heads,), one more logit for each head's softmax, with no value.
        mask: a bool tensor, not what `make_mask` gives.
        dropout: drops other weights than `flash_attention` does.
        mask_mod: as FlexAttention's. A query sees what both this and `causal` let through.
        score_mod: as FlexAttention's, applied after the softcap.
        indices: (batch, queries, top_k), or (tokens, top_k) if packed: the only keys that each
            query sees, counted within its request. -1 is unused.
        q_scale: what FP8 values of q are multiplied by. Likewise `k_scale`, `v_scale`.
        cu_seqlens_q: where each request starts, if q is packed as (tokens, heads, head_dim).
        cu_seqlens_k: the same for k and v. The two `max_seqlen`s are taken, and not needed.
        page_table: (requests, pages), if k and v are (pages, page_size, kv_heads, head_dim).
        kv_lens: with `page_table`, each request's keys.
    """
    if q_scale is not None or k_scale is not None or v_scale is not None:
        dtype = torch.bfloat16 if q.element_size() == 1 else q.dtype
        q, k, v = (
            tensor if factor is None else (tensor.float() * factor).to(dtype)
            for tensor, factor in ((q, q_scale), (k, k_scale), (v, v_scale))
        )
    if softcap is not None and not softcap > 0:
        raise ValueError(f"softcap must be above 0, not {softcap!r}")
    if not (mask is None or (isinstance(mask, Tensor) and mask.dtype == torch.bool)):
        raise TypeError("naive_attention takes mask only as a bool tensor")
    if indices is not None:
        mask_mod = _among(indices, cu_seqlens_q, mask_mod)
    features = softcap, sinks, mask, bias, alibi, dropout, mask_mod, score_mod
    attend = partial(_attend, causal, scale, window, *features)
    if cu_seqlens_q is None:
        return attend(q, k, v, 0)
    if page_table is not None and kv_lens is not None:
        keys, values = (
            [
                cache[pages[: -(-length // cache.shape[1])]].flatten(0, 1)[:length]
                for pages, length in zip(page_table, kv_lens.tolist(), strict=True)
            ]
            for cache in (k, v)
        )
    elif cu_seqlens_k is not None:
        keys, values = _unpack(k, cu_seqlens_k), _unpack(v, cu_seqlens_k)
    else:
        raise ValueError("cu_seqlens_q needs cu_seqlens_k, or else page_table and kv_lens")
    requests = zip(_unpack(q, cu_seqlens_q), keys, values, strict=True)
    outputs = []
    for index, tensors in enumerate(requests):
        own_q, own_k, own_v = (tensor.transpose(0, 1)[None] for tensor in tensors)
        outputs.append(attend(own_q, own_k, own_v, index)[0].transpose(0, 1))
    return torch.cat(outputs)


def _among(
    indices: Tensor, starts: Tensor | None, mask_mod: Callable[..., Tensor] | None
) -> Callable[..., Tensor]:
    def is_chosen(request: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        own = indices[request, row] if starts is None else indices[starts[request] + row]
        own = own.squeeze(3).long() + 1
        chosen = own.new_zeros(*own.shape[:3], key.numel() + 1, dtype=torch.bool)
        chosen = chosen.scatter_(-1, own, True)[..., 1:]
        return chosen & mask_mod(request, head, row, key) if mask_mod else chosen

    return is_chosen


def _unpack(packed: Tensor, starts: Tensor) -> list[Tensor]:
    return list(packed.split([stop - start for start, stop in pairwise(starts.tolist())]))


def _attend(
    causal: bool,
    scale: float | None,
    window: Window,
    softcap: float | None,
    sinks: Tensor | None,
    mask: Tensor | None,
    bias: Tensor | None,
    alibi: Tensor | None,
    dropout: float,
    mask_mod: Callable[..., Tensor] | None,
    score_mod: Callable[..., Tensor] | None,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    first_request: int,
) -> Tensor:
    behind, ahead = sides_of(window, causal)
    problem = describe(q, k, v, causal=causal, scale=scale, window=behind, ahead=ahead)
    is_banded = causal or window is not None
    blind_rows = max(problem.q_len - problem.kv_len - (ahead or 0), 0) if is_banded else 0
    rows = problem.q_len - blind_rows
    # A group's heads are stacked as rows, so that K and V are not copied for each.
    groups = problem.batch * problem.kv_heads
    stacked = q[:, :, blind_rows:].reshape(groups, problem.group * rows, problem.head_dim)
    if problem.scale == 0:  # baddbmm would leave its output unwritten
        stacked = stacked * 0
    scale = problem.scale or 1
    scores = torch.baddbmm(q.new_empty(()), stacked, k.flatten(0, 1).mT, beta=0, alpha=scale)
    by_head = (problem.batch, problem.heads, rows, problem.kv_len)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    if alibi is not None:
        keys = torch.arange(problem.kv_len, device=q.device)
        own = torch.arange(problem.kv_len - rows, problem.kv_len, device=q.device)
        if alibi.shape[:-1].numel() > 1:
            alibi = alibi[first_request:][: problem.batch]
        slopes = alibi[..., None, None].to(torch.promote_types(q.dtype, torch.float32))
        scores = (scores.view(by_head) - slopes * (own[:, None] - keys).abs()).to(q.dtype)
    whole = (problem.batch, problem.heads, problem.q_len, problem.kv_len)
    if bias is not None:
        scores = (scores.view(by_head) + bias.expand(whole)[:, :, blind_rows:]).to(q.dtype)
    if mask is not None:
        scores = scores.view(by_head).where(mask.expand(whole)[:, :, blind_rows:], -torch.inf)
    if mask_mod or score_mod:
        scores = _modify(scores.view(by_head), mask_mod, score_mod, first_request, blind_rows)
    if is_banded:
        # Unrecorded: softmax already gives hidden scores no gradient.
        _hide(scores.detach().view(by_head), problem)
    may_be_blind = any(each is not None for each in (mask, bias, mask_mod, score_mod))
    weights = _softmax(scores.view(by_head), sinks, may_be_blind=may_be_blind)
    if dropout:
        weights = torch.nn.functional.dropout(weights, dropout)
    out = torch.bmm(weights.reshape(*stacked.shape[:2], problem.kv_len), v.flatten(0, 1))
    out = out.view(problem.batch, problem.heads, rows, v.shape[-1])
    return torch.nn.functional.pad(out, (0, 0, blind_rows, 0)) if blind_rows else out


def _modify(
    scores: Tensor,
    mask_mod: Callable[..., Tensor] | None,
    score_mod: Callable[..., Tensor] | None,
    first_request: int,
    first_row: int,
) -> Tensor:
    indices = [
        torch.arange(start, start + size, device=scores.device).view(-1, *[1] * (3 - axis))
        for axis, (start, size) in enumerate(
            zip((first_request, 0, first_row, 0), scores.shape, strict=True)
        )
    ]
    if score_mod:
        wide = scores.to(torch.promote_types(scores.dtype, torch.float32))
        scores = score_mod(wide, *indices).to(scores.dtype).expand_as(scores)
    return scores.masked_fill(~mask_mod(*indices), -torch.inf) if mask_mod else scores.clone()


def _hide(scores: Tensor, problem: Problem) -> None:
    rows, keys = scores.shape[-2:]
    seen = torch.ones(rows, keys, dtype=torch.bool, device=scores.device)
    seen.tril_(keys - rows + (problem.ahead or 0))
    if problem.window is not None:
        seen.triu_(keys - rows - problem.window + 1)
    scores.masked_fill_(seen.logical_not_(), -torch.inf)


def _softmax(scores: Tensor, sinks: Tensor | None, *, may_be_blind: bool) -> Tensor:
    if sinks is not None:
        if sinks.shape != scores.shape[1:2]:
            raise ValueError(f"sinks is {tuple(sinks.shape)}, but must be ({scores.shape[1]},)")
        column = sinks[:, None, None].expand(*scores.shape[:3], 1).to(scores.dtype)
        return torch.cat([scores, column], -1).softmax(-1)[..., :-1]
    if not may_be_blind:
        return scores.softmax(-1)
    blind = scores.isneginf().all(-1, keepdim=True)
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
