"""Plans each of FlashInfer's kernels on a batch. Each gives a function that fills its `out=`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from attnbench.core.lengths import starts_of
from attnbench.operators.needs import need_gpu
from attnbench.operators.softmax.peers.flashinfer.batch import Batch

if TYPE_CHECKING:
    from torch import Tensor

Run = Callable[..., object]

WORKSPACE_BYTES = 384 * 2**20


def plan_xqa(batch: Batch) -> Run:
    import torch
    from flashinfer.decode import xqa_batch_decode_with_kv_cache

    need_gpu(batch.q, 9)
    queries, scales = batch.queries[0], _cache_scales(batch)
    mask = None
    if queries > 1:  # a word for each query, with a bit for each of the draft's keys that it sees
        words = batch.table.new_tensor([[(2 << row) - 1] for row in range(queries)])
        mask = words.repeat(len(batch.keys), 1, 1).view(torch.uint16)
    return partial(
        xqa_batch_decode_with_kv_cache,
        *(batch.q, batch.cache, _workspace("xqa"), batch.table, batch.lengths, max(batch.keys)),
        bmm1_scale=batch.case.softmax_scale * scales.get("k_scale", 1.0),
        bmm2_scale=scales.get("v_scale", 1.0),
        window_left=_window_left(batch),
        sinks=batch.given.get("sinks"),
        q_len_per_req=queries,
        mask=mask,
    )


def plan_tensor_cores(batch: Batch) -> Run:
    from flashinfer import BatchDecodeWithAttentionSinkWrapper, BatchDecodeWithPagedKVCacheWrapper

    if "sinks" in batch.given:
        # The other back end is for prefill: it neither splits the keys nor packs a group's heads.
        wrapper = _with_sinks(BatchDecodeWithAttentionSinkWrapper, batch, backend="fa2")
    else:
        wrapper = BatchDecodeWithPagedKVCacheWrapper(_workspace(), use_tensor_cores=True)
    return _plan_decode(wrapper, batch)


def plan_cuda_cores(batch: Batch) -> Run:
    from flashinfer import BatchDecodeWithPagedKVCacheWrapper

    return _plan_decode(BatchDecodeWithPagedKVCacheWrapper(_workspace()), batch)


def _plan_decode(wrapper: Any, batch: Batch) -> Run:
    wrapper.plan(
        *(*batch.pages, batch.last_page_lengths, *_heads(batch), batch.page_size),
        q_len_per_req=batch.queries[0],
        **_options(batch),
    )
    return _bound(wrapper, batch, batch.cache)


def plan_prefill(batch: Batch) -> Run:
    import flashinfer

    case, starts = batch.case, starts_of(batch.queries)
    options = {"head_dim_vo": case.value_dim, "causal": case.causal, **_options(batch)}
    if "sinks" in batch.given:
        wrapper = _with_sinks(flashinfer.BatchAttentionWithAttentionSinkWrapper, batch)
    elif case.feature("page_size"):
        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(_workspace())
    else:
        wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(_workspace())
        wrapper.plan(starts, starts_of(batch.keys), *_heads(batch), **options)
        return _bound(wrapper, batch, *batch.packed_cache)
    wrapper.plan(
        starts, *batch.pages, batch.last_page_lengths, *_heads(batch), batch.page_size, **options
    )
    return _bound(wrapper, batch, batch.cache)


def plan_batch_attention(batch: Batch) -> Run:
    from flashinfer import BatchAttention

    case, wrapper = batch.case, BatchAttention()
    softcap = case.feature("softcap") or 0.0
    wrapper.plan(
        *(starts_of(batch.queries), *batch.pages, batch.lengths),
        *(*_heads(batch), case.value_dim, batch.page_size),
        causal=case.causal,
        sm_scale=case.softmax_scale,
        logits_soft_cap=softcap,
        **_dtypes(batch),
    )
    return partial(_bound(wrapper, batch, batch.cache), logits_soft_cap=softcap)


def plan_latent(batch: Batch) -> Run:
    from flashinfer.mla import BatchMLAPagedAttentionWrapper, MLAPlanMetadata

    case, wrapper = batch.case, BatchMLAPagedAttentionWrapper(_workspace())
    names = {"ckv_scale": "k_scale", "kpe_scale": "k_scale", "q_scale": "q_scale"}
    scales = {name: float(batch.given[ours]) for name, ours in names.items() if ours in batch.given}
    wrapper.plan(
        metadata=MLAPlanMetadata.csr(starts_of(batch.queries), *batch.pages, batch.lengths),
        num_heads=case.heads,
        head_dim_ckv=case.value_dim,
        head_dim_kpe=case.head_dim - case.value_dim,
        page_size=batch.page_size,
        causal=case.causal,
        sm_scale=case.softmax_scale,
        output_dtype=batch.output_dtype,
        scale_mode="kv-per-tensor" if scales else "default",
        **_dtypes(batch),
    )
    return partial(wrapper.run, query=batch.q, kv_cache=batch.cache[0].squeeze(2), **scales)


def _with_sinks(kind: Callable[..., Any], batch: Batch, backend: str = "auto") -> Any:
    return kind(
        _workspace(),
        backend=backend,
        head_dim_qk=batch.case.head_dim,
        head_dim_vo=batch.case.value_dim,
        window_left=_window_left(batch),
        **_dtypes(batch),
    )


def _bound(wrapper: Any, batch: Batch, *cache: object) -> Run:
    case, given = batch.case, batch.given
    run = partial(wrapper.run, batch.q, *cache)
    if case.dtype == "fp8":
        counts = {"q_scale": case.heads, "k_scale": case.kv_heads, "v_scale": case.kv_heads}
        return partial(run, *(given[name].expand(n).contiguous() for name, n in counts.items()))
    sinks = (given["sinks"], case.softmax_scale) if "sinks" in given else ()
    return partial(run, *sinks, **_cache_scales(batch))


def _options(batch: Batch) -> dict[str, Any]:
    return {
        "sm_scale": batch.case.softmax_scale,
        "window_left": _window_left(batch),
        "logits_soft_cap": batch.case.feature("softcap"),
        "o_data_type": batch.output_dtype,
        **_dtypes(batch),
    }


def _dtypes(batch: Batch) -> dict[str, Any]:
    return {"q_data_type": batch.q.dtype, "kv_data_type": batch.cache[0].dtype}


def _heads(batch: Batch) -> tuple[int, int, int]:
    return batch.case.heads, batch.case.kv_heads, batch.case.head_dim


def _window_left(batch: Batch) -> int:
    return batch.case.window - 1 if batch.case.window else -1


def _cache_scales(batch: Batch) -> dict[str, float]:
    return {name: float(batch.given[name]) for name in batch.given.keys() & {"k_scale", "v_scale"}}


@cache
def _workspace(owner: str = "wrappers") -> Tensor:
    """One for all calls, as a server has. XQA needs its own, whose counters must stay at zero."""
    import torch

    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
