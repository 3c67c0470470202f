"""FlashAttention-2: the `flash_attn` package."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import Call, Implementation, Library
from attnbench.operators.needs import need_gpu, need_half_precision
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.features.score import ALIBI, alibi_slopes

if TYPE_CHECKING:
    from torch import Tensor

PAGE_MULTIPLE = 256

ENTRIES = {
    "fa2": Implementation(
        prepare=f"{__name__}:prepare",
        layout="bshd",
        supports=("scale", "softcap", "requests", "page_size", "score"),
        # FlashAttention-4 installs under the same package, without this module.
        library=Library("flash_attn.flash_attn_interface", ("flash-attn",)),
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
    score_mod: object = None,
    **packing: Any,
) -> Call:
    import torch
    from flash_attn import flash_attn_interface as library

    need_gpu(q, 8)
    need_half_precision(case)
    options: dict[str, Any] = {"softmax_scale": scale, "causal": case.causal, "softcap": softcap}
    options["window_size"] = case.reach if case.window else (-1, -1)
    if score_mod:
        if case.feature("score") != ALIBI:
            raise NotImplementedError("score: FlashAttention-2 has alibi, and no other")
        options["alibi_slopes"] = torch.tensor(alibi_slopes(case.heads), device=q.device)
    if not packing:
        # Only the function for caches splits the keys well for a few queries.
        is_decoding = case.pass_ == "forward" and case.kv_len > case.seq_len
        function = library.flash_attn_with_kvcache if is_decoding else library.flash_attn_func
        return partial(function, q, k, v, **options)
    if "page_table" in packing:
        if k.shape[1] % PAGE_MULTIPLE:
            raise NotImplementedError(f"page_size: it needs a multiple of {PAGE_MULTIPLE}")
        lengths, options["block_table"] = packing.pop("kv_lens"), packing.pop("page_table")
        if len({run.queries for run in case.runs}) == 1:
            batched = q.unflatten(0, (case.batch, -1))
            decode = partial(library.flash_attn_with_kvcache, cache_seqlens=lengths, **options)
            return lambda: decode(batched, k, v).flatten(0, 1)
        packing["cu_seqlens_k"] = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
    return partial(library.flash_attn_varlen_func, q, k, v, **packing, **options)
