"""DeepGEMM's FP8 logits, which DeepSeek serves with: one kernel for prefill, one for decoding."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from attnbench.core.implementation import WAY, Call, Implementation, Library, in_one_of
from attnbench.core.lengths import each_request, starts_of
from attnbench.operators.indexer.case import Case
from attnbench.operators.needs import need_gpu

if TYPE_CHECKING:
    from torch import Tensor

PAGE_SIZE = 64
MOST_PAGED_QUERIES = 2


def ways(case: Case) -> list[str]:
    is_even = all(run.queries == case.seq_len for run in case.runs)
    return ["paged" if is_even and case.seq_len <= MOST_PAGED_QUERIES else "prefill"]


ENTRY = Implementation(
    prepare=f"{__name__}:prepare",
    knobs=(WAY,),
    supports=("requests", "pool"),
    library=Library("deep_gemm", ("sgl-deep-gemm", "deep-gemm")),
    ways=ways,
    compiles=True,
)


@in_one_of(ways)
def prepare(case: Case, q: Tensor, k: Tensor, weights: Tensor, *, way: str, **_: Tensor) -> Call:
    need_gpu(q, 9)
    if case.dtype != "fp8" or case.heads not in (32, 64) or case.head_dim not in (32, 64, 128):
        raise NotImplementedError("it needs `dtype: fp8`, and 32 or 64 heads of 32, 64 or 128")
    plan = _paged if way == "paged" else _prefill
    call = plan(case, q.flatten(0, -3), k.flatten(0, -2), weights.flatten(0, -2))
    return lambda: call().unflatten(0, q.shape[:-2])


def _prefill(case: Case, q: Tensor, k: Tensor, weights: Tensor) -> Call:
    import deep_gemm

    from attnbench.operators.indexer.ruler import key_counts

    counts, (queries, keys) = key_counts(case), each_request(case.stored_runs)
    firsts = starts_of(keys)[:-1].repeat_interleave(counts.new_tensor(queries))
    return partial(
        deep_gemm.fp8_fp4_mqa_logits,
        *((q, None), (k, weights.new_ones(len(k))), weights, firsts, firsts + counts),
        max_seqlen_k=case.most_keys,
    )


def _paged(case: Case, q: Tensor, k: Tensor, weights: Tensor) -> Call:
    """A page holds its keys' bytes, and then their scales."""
    import deep_gemm
    import torch
    from torch.nn.functional import pad

    from attnbench.operators.indexer.ruler import key_counts

    lengths = each_request(case.stored_runs)[1]
    padded = [
        pad(own, (0, 0, 0, -len(own) % PAGE_SIZE)) for own in k.view(torch.uint8).split(lengths)
    ]
    pages = torch.cat(padded).view(-1, PAGE_SIZE * case.head_dim)
    scales = weights.new_ones((len(pages), PAGE_SIZE)).view(torch.uint8)
    cache = torch.cat([pages, scales], 1).view(len(pages), PAGE_SIZE, 1, -1)
    counts = key_counts(case).view(case.batch, -1)
    firsts = starts_of(len(own) // PAGE_SIZE for own in padded)[:-1]
    steps = torch.arange(-(-case.most_keys // PAGE_SIZE), dtype=torch.int32, device=q.device)
    table = (firsts[:, None] + steps).clamp_max(len(pages) - 1)
    schedule = deep_gemm.get_paged_mqa_logits_metadata(counts, PAGE_SIZE, deep_gemm.get_num_sms())
    return partial(
        deep_gemm.fp8_fp4_paged_mqa_logits,
        *((q.unflatten(0, counts.shape), None), cache, weights, counts, table, schedule),
        case.most_keys,
    )
