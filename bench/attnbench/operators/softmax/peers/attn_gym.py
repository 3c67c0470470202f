"""Attention Gym's `gather_attn`, for `top_k` on keys that are also the values."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import Call, Implementation, Library
from attnbench.operators.needs import need_gpu
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.peers.sparse import rows_in_pool

if TYPE_CHECKING:
    from torch import Tensor

# Before Blackwell it unrolls its loop over the keys. Compiling 64 takes two minutes, and each
# doubling four times as long.
MOST_UNROLLED_KEYS = 64

ENTRIES = {
    "attn-gym": Implementation(
        prepare=f"{__name__}:prepare",
        supports=("top_k", "scale", "sinks", "latent", "requests", "page_size"),
        library=Library("attn_gym", ("attn-gym",)),
        compiles=True,
        reads_unused_slots=True,
    )
}


def prepare(case: Case, q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Call:
    import torch
    from attn_gym.sparse.gather_attn import gather_attn

    need_gpu(q, 8)
    if not (case.feature("top_k") and case.feature("latent")):
        raise NotImplementedError("it needs top_k and a latent cache")
    if case.kv_heads not in (1, case.heads):
        raise NotImplementedError("it needs one KV head, or as many as heads")
    indices, is_packed = given["indices"], q.dim() == 3
    if indices.shape[-1] > MOST_UNROLLED_KEYS and torch.cuda.get_device_capability()[0] < 10:
        raise NotImplementedError(
            f"on this GPU, it would compile for too long with top_k above {MOST_UNROLLED_KEYS}"
        )
    if is_packed:  # as one request, with its heads first
        q, k = (each.flatten(0, -3).transpose(0, 1)[None].contiguous() for each in (q, k))
        indices = rows_in_pool(case, given)[None]
    unread_window = q[:, : case.kv_heads].detach()
    call: Call = partial(
        gather_attn,
        *(q, unread_window, k, indices, given.get("sinks")),
        sliding_window_size=0,
        scale=case.softmax_scale,
    )
    return (lambda: call()[0].transpose(0, 1)) if is_packed else call
