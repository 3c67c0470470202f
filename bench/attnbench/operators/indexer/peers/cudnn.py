"""The indexer of cuDNN's front end, on Hopper. It also writes -inf for each hidden key."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import Call, Implementation, Library
from attnbench.core.lengths import each_request
from attnbench.operators.indexer.case import Case
from attnbench.operators.needs import need_gpu

if TYPE_CHECKING:
    from torch import Tensor

HEADS = {"bf16": (16, 32, 64), "fp8": (32, 64)}

ENTRY = Implementation(
    prepare=f"{__name__}:prepare",
    supports=("requests", "pool"),
    library=Library("cudnn", ("nvidia-cudnn-frontend",)),
    compiles=True,
)


def prepare(case: Case, q: Tensor, k: Tensor, weights: Tensor, **given: Any) -> Call:
    import torch
    from cudnn import DSA

    need_gpu(q, 9, 9)
    if case.head_dim != 128 or case.heads not in HEADS.get(case.dtype, ()):
        raise NotImplementedError("it needs bf16 or FP8, and 32 or 64 heads of 128, or 16 in bf16")
    k = k.unsqueeze(-2)
    given.pop("counts", None)
    if given:
        given |= {"max_seqlen_q": case.seq_len, "max_seqlen_k": case.most_keys}
    if case.dtype == "fp8":
        ones = {"q_scale": torch.ones_like(weights), "k_scale": weights.new_ones(k.shape[:-1])}
        given |= ones | {"precision": "fp8"}
    cached = [keys - queries for queries, keys in zip(*each_request(case.runs), strict=True)]
    offsets = torch.tensor(cached, dtype=torch.int32, device=q.device)
    call = partial(
        DSA.indexer_forward_wrapper,
        q,
        k,
        weights,
        ratio=case.tokens_a_key,
        q_causal_offsets=offsets,
        **given,
    )
    return lambda: call()["scores"]
