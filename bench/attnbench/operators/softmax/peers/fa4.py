"""FlashAttention-4: the `flash_attn.cute` package."""

from __future__ import annotations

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
        supports=("scale", "softcap", "sinks", "head_dim_v", "requests", "page_size"),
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
    if "kv_lens" in packing:
        packing["seqused_k"] = packing.pop("kv_lens")
    function = library.flash_attn_varlen_func if packing else library.flash_attn_func
    return partial(function, q, k, v, **packing, **options)
