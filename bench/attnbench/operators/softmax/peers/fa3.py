"""FlashAttention-3: the `flash_attn_interface` module, built from the makers' `hopper` folder."""

from __future__ import annotations

from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import WAY, Call, Implementation, Library, in_one_of
from attnbench.operators.needs import need_gpu, need_half_precision
from attnbench.operators.softmax.built_in_masks import CHUNKED
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.features.mask import built_in_size

if TYPE_CHECKING:
    from torch import Tensor

AUTOMATIC = 0  # as the number of splits of the keys


def ways(case: Case) -> list[str]:
    """Only its function for caches takes a plan. It has no backward pass, and no packed keys."""
    if case.pass_ != "forward":
        return ["unsplit"]
    # Automatic splits of a packed batch cost a launch that merges them, even if there are none.
    if case.feature("page_size"):
        return ["planned", "planned-unsplit"]
    if case.feature("requests"):
        return ["split", "unsplit"]
    return ["split", "planned"] if case.kv_len > case.seq_len else ["split"]


ENTRIES = {
    "fa3": Implementation(
        prepare=f"{__name__}:prepare",
        layout="bshd",
        knobs=(WAY,),
        supports=(
            *("scale", "softcap", "sinks", "head_dim_v", "latent"),
            *("requests", "page_size", "kv_dtype", "mask"),
        ),
        library=Library("flash_attn_interface", ("flash-attn-3",)),
        ways=ways,
        reads_unused_slots=True,
    )
}


@in_one_of(ways)
def prepare(
    case: Case,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    way: str,
    scale: float | None = None,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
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
    planned: dict[str, Any] = {
        "causal": case.causal,
        "window_size": case.reach if case.window else (-1, -1),
        "attention_chunk": chunk or 0,
        "num_splits": 1 if way.endswith("unsplit") else AUTOMATIC,
    }
    options: dict[str, Any] = {**planned, "softmax_scale": case.softmax_scale, "softcap": softcap}
    if sinks is not None:
        if case.pass_ != "forward" or "sinks" not in signature(library.flash_attn_func).parameters:
            raise NotImplementedError("sinks: only some builds have them, in the forward pass")
        options["sinks"] = sinks.bfloat16()
    for name, factor in (("q", q_scale), ("k", k_scale), ("v", v_scale)):
        if factor is not None:
            options[f"{name}_descale"] = factor.expand(case.batch, case.kv_heads).contiguous()
    if case.feature("latent") and case.value_dim < case.head_dim:
        if case.pass_ != "forward":
            raise NotImplementedError("latent: FlashAttention-3 has it in the forward pass alone")
        # It takes the part of q that meets the latent apart from the rest.
        options["qv"] = q[..., : case.value_dim].contiguous()
        q, k = q[..., case.value_dim :].contiguous(), k[..., case.value_dim :]

    if not way.startswith("planned"):
        function = library.flash_attn_varlen_func if packing else library.flash_attn_func
        return partial(function, q, k, v, **packing, **options)
    if packing:
        lengths, table, starts = (
            packing[name] for name in ("kv_lens", "page_table", "cu_seqlens_q")
        )
        options |= {"page_table": table, "cu_seqlens_q": starts, "max_seqlen_q": case.seq_len}
        planned |= {"cu_seqlens_q": starts, "page_size": k.shape[1]}
        room = table.shape[1] * k.shape[1]
    else:
        import torch

        room = case.kv_len
        lengths = torch.full((case.batch,), room, dtype=torch.int32, device=q.device)
    options["scheduler_metadata"] = library.get_scheduler_metadata(
        *(case.batch, case.seq_len, room, case.heads, case.kv_heads, q.shape[-1], lengths, q.dtype),
        headdim_v=case.value_dim,
        has_softcap=softcap > 0,
        **planned,
    )
    return partial(library.flash_attn_with_kvcache, q, k, v, cache_seqlens=lengths, **options)
