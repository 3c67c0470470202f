"""FlashAttention-3: the `flash_attn_interface` module, built from the makers' `hopper` folder."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from attnbench.implementations.entry import Call, Implementation, Library
from attnbench.implementations.needs import need_gpu, need_half_precision
from attnbench.workload.case import Case
from attnbench.workload.features.mask import CHUNKED, built_in_size

if TYPE_CHECKING:
    from torch import Tensor

CHOOSE_SPLITS = 0

ENTRIES = {
    "fa3": Implementation(
        prepare=f"{__name__}:prepare",
        layout="bshd",
        supports=(
            *("scale", "softcap", "head_dim_v", "latent"),
            *("requests", "page_size", "kv_dtype", "mask"),
        ),
        library=Library("flash_attn_interface", ("flash-attn-3",)),
        reads_unused_slots=True,
    )
}


def prepare(
    case: Case,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    mask_mod: object = None,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    **packing: Any,
) -> Call:
    import flash_attn_interface as library

    need_gpu(q, 8, 9)
    need_half_precision(case)
    if q.dtype != k.dtype:
        raise NotImplementedError("kv_dtype: FlashAttention-3 needs q in FP8 too")
    chunk = built_in_size(case, CHUNKED)
    if mask_mod and not (chunk and case.pass_ == "forward"):
        raise NotImplementedError("mask: FlashAttention-3 has chunked:N, in the forward pass alone")
    masks: dict[str, Any] = {"causal": case.causal, "attention_chunk": chunk or 0}
    masks["window_size"] = (case.window - 1, 0) if case.window else (-1, -1)
    options: dict[str, Any] = {**masks, "softmax_scale": case.softmax_scale, "softcap": softcap}
    for name, factor in (("q", q_scale), ("k", k_scale), ("v", v_scale)):
        if factor is not None:
            options[f"{name}_descale"] = factor.expand(case.batch, case.kv_heads).contiguous()
    if case.feature("latent") and case.value_dim < case.head_dim:
        if case.pass_ != "forward":
            raise NotImplementedError("latent: FlashAttention-3 has it in the forward pass alone")
        # It takes the part of q that meets the latent apart from the rest.
        options["qv"] = q[..., : case.value_dim].contiguous()
        q, k = q[..., case.value_dim :].contiguous(), k[..., case.value_dim :]

    reads_a_cache = case.pass_ == "forward" and any(run.keys > run.queries for run in case.runs)
    if "cu_seqlens_k" in packing:
        splits = CHOOSE_SPLITS if reads_a_cache else 1
        return partial(
            library.flash_attn_varlen_func, q, k, v, **packing, **options, num_splits=splits
        )
    if not (packing or reads_a_cache):
        return partial(library.flash_attn_func, q, k, v, **options)

    if packing:
        lengths, table, starts = (
            packing[name] for name in ("kv_lens", "page_table", "cu_seqlens_q")
        )
        options |= {"page_table": table, "cu_seqlens_q": starts, "max_seqlen_q": case.seq_len}
        cache = {"cu_seqlens_q": starts, "page_size": k.shape[1]}
        room = table.shape[1] * k.shape[1]
    else:
        import torch

        lengths = torch.full((case.batch,), case.kv_len, dtype=torch.int32, device=q.device)
        cache, room = {}, case.kv_len
    options["scheduler_metadata"] = library.get_scheduler_metadata(
        *(case.batch, case.seq_len, room, case.heads, case.kv_heads, q.shape[-1], lengths, q.dtype),
        headdim_v=case.value_dim,
        has_softcap=softcap > 0,
        num_splits=CHOOSE_SPLITS,
        **cache,
        **masks,
    )
    function = library.flash_attn_with_kvcache
    return partial(function, q, k, v, cache_seqlens=lengths, num_splits=CHOOSE_SPLITS, **options)
