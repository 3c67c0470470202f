"""FlashMLA's kernel for dense decoding from a latent cache: the `flash_mla` module."""

from __future__ import annotations

from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import Call, Implementation, Library
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.peers.needs import (
    has_deepseeks_cache,
    need_gpu,
    need_half_precision,
)

if TYPE_CHECKING:
    from torch import Tensor

PAGE_SIZE = 64

ENTRIES = {
    "flashmla": Implementation(
        prepare=f"{__name__}:prepare",
        layout="bshd",
        supports=("scale", "head_dim_v", "latent", "requests", "page_size"),
        library=Library("flash_mla", ("flash-mla", "sgl-flash-mla")),
        reads_unused_slots=True,
    )
}


def prepare(case: Case, q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Call:
    import flash_mla as library

    need_gpu(q, 9, 9)
    need_half_precision(case)
    if not has_deepseeks_cache(case):
        raise NotImplementedError("it needs a latent cache of 576 columns, with 512 as V")
    if case.feature("page_size") != PAGE_SIZE or case.window:
        raise NotImplementedError(f"it needs pages of {PAGE_SIZE}, and no window")
    if len(q) != case.batch * case.seq_len:
        raise NotImplementedError("requests: each needs as many queries as the others")
    decode = library.flash_mla_with_kvcache
    # SGLang's build keeps this kernel apart from the newer ones.
    legacy = {"use_legacy": True} if "use_legacy" in signature(decode).parameters else {}
    call = partial(
        decode,
        *(q.unflatten(0, (case.batch, -1)), k, given["page_table"], given["kv_lens"]),
        case.value_dim,
        library.get_mla_metadata()[0],
        softmax_scale=case.softmax_scale,
        causal=case.causal,
        **legacy,
    )
    call()  # which makes the schedule
    return lambda: call()[0].flatten(0, 1)
