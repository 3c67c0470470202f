"""FlashAttention-4: the `flash_attn.cute` package."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import Call, Implementation, Library
from attnbench.operators.needs import need_gpu, need_half_precision
from attnbench.operators.softmax.case import Case

if TYPE_CHECKING:
    from torch import Tensor

ENTRIES = {
    "fa4": Implementation(
        prepare=f"{__name__}:prepare",
        layout="bshd",
        supports=("scale", "softcap", "sinks", "head_dim_v", "requests", "page_size", "mask"),
        library=Library(
            "flash_attn.cute",
            ("flash-attn-4",),
            # Without its cache on disk, every worker would compile every kernel again.
            variables=(("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1"),),
        ),
        compiles=True,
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
    sinks: Tensor | None = None,
    mask_mod: Callable[..., Tensor] | None = None,
    **packing: Any,
) -> Call:
    import torch
    from flash_attn import cute as library

    need_gpu(q, 8)
    need_half_precision(case)
    can_split = torch.cuda.get_device_capability(q.device)[0] in (10, 11)
    options = {
        "softmax_scale": scale,
        "causal": case.causal,
        "window_size": case.reach if case.window else (None, None),
        "softcap": softcap,
        "learnable_sink": sinks,
        "num_splits": 0 if can_split and case.pass_ == "forward" else 1,  # 0: it chooses
    }
    if mask_mod:
        if packing:
            raise NotImplementedError("mask: it is given masks only on dense batches")
        options |= _mask_options(case, mask_mod)
    if "kv_lens" in packing:
        packing["seqused_k"] = packing.pop("kv_lens")
    function = library.flash_attn_varlen_func if packing else library.flash_attn_func
    return partial(function, q, k, v, **packing, **options)


def _mask_options(case: Case, mask_mod: Callable[..., Tensor]) -> dict[str, Any]:
    """With a mask it ignores `causal` and `window_size`, so the mask takes them in."""
    from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch

    from attnbench.operators.softmax.peers.fa4_mask_mod import within_stretch
    from attnbench.operators.softmax.peers.stretches import BLOCK_ROWS, find_stretches, listed

    size = BLOCK_ROWS, 128 if case.head_dim <= 128 else 64  # its tiles
    firsts, stops, partly, wholly = find_stretches(case, mask_mod, size[1])
    by_query, by_key = (
        BlockSparseTensorsTorch(*listed(some), *listed(every), block_size=size)
        for some, every in [(partly, wholly), (partly.mT, wholly.mT)]
    )
    ends = [each.expand(case.batch, case.heads, -1).int().contiguous() for each in (firsts, stops)]
    return {
        "causal": False,
        "window_size": (None, None),
        "num_splits": 1,
        "mask_mod": within_stretch,
        "aux_tensors": ends,
        "block_sparse_tensors": by_query,
        "block_sparse_tensors_bwd": by_key,
    }
