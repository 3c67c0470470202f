"""FlashInfer: each of its kernels that suits the batch, planned beforehand.

A way that is named after a kernel for decoding does what vLLM does: it gives that kernel the
requests that decode, and the prefill kernel the others.
"""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import WAY, Call, Implementation, Library, in_one_of
from attnbench.core.lengths import each_request
from attnbench.operators.model_axis import MOST_DECODE_QUERIES
from attnbench.operators.needs import need_gpu, need_half_precision
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.peers.flashinfer import kernels
from attnbench.operators.softmax.peers.flashinfer.batch import Batch, page_size_of

if TYPE_CHECKING:
    from torch import Tensor

OLDEST_RELEASE = (0, 7)
HEAD_SIZES = ((64, 64), (128, 128), (256, 256), (512, 512), (192, 128))
XQA_PAGE_SIZES = (16, 32, 64, 128)

DECODERS = {
    "xqa": kernels.plan_xqa,
    "tensor-cores": kernels.plan_tensor_cores,
    "cuda-cores": kernels.plan_cuda_cores,
}
WHOLE_BATCH = {
    "prefill": kernels.plan_prefill,
    "batch-attention": kernels.plan_batch_attention,
    "mla": kernels.plan_latent,
}


def ways(case: Case) -> list[str]:
    if case.feature("latent"):
        return ["mla"]
    if case.feature("top_k"):
        return ["tensor-cores"]
    parts = _parts(case)
    longest = max(queries for queries, _ in parts)
    has_sinks, has_softcap = case.feature("sinks"), case.feature("softcap")
    is_usual = case.head_dim == case.value_dim and case.dtype != "fp8"
    # A server sorts its batch. Here the order is given, so decodes must come first or last.
    decodes = is_usual and len(parts) <= 2 and longest > 0
    suits = {
        "xqa": decodes
        and page_size_of(case) in XQA_PAGE_SIZES
        and not has_softcap
        and (case.head_dim <= 256 or (longest == 1 and case.heads <= 16 * case.kv_heads)),
        "tensor-cores": decodes,
        "cuda-cores": decodes and longest == 1 and not has_sinks,
        "prefill": not (decodes and len(parts) == 1),
        # It balances unequal requests.
        "batch-attention": is_usual
        and len(case.runs) > 1
        and case.head_dim <= 256
        and not (case.window or has_sinks),
    }
    return [way for way, is_suited in suits.items() if is_suited]


ENTRIES = {
    "flashinfer": Implementation(
        prepare=f"{__name__}:prepare",
        layout="bshd",
        knobs=(WAY,),
        supports=(
            *("scale", "softcap", "sinks", "head_dim_v", "latent"),
            *("requests", "page_size", "kv_dtype", "top_k"),
        ),
        library=Library("flashinfer", ("flashinfer-python",)),
        ways=ways,
        compiles=True,
        reads_unused_slots=True,
    )
}


@in_one_of(ways)
def prepare(case: Case, q: Tensor, k: Tensor, v: Tensor, *, way: str, **given: Any) -> Call:
    import torch

    _check_supported(case, q)
    batch = Batch.of(case, q, k, v, given)
    if way in WHOLE_BATCH or case.feature("top_k"):
        plans = [((WHOLE_BATCH | DECODERS)[way](batch), slice(None))]
    else:
        plans = [
            (
                (DECODERS[way] if queries else kernels.plan_prefill)(batch.part(requests)),
                batch.rows(requests),
            )
            for queries, requests in _parts(case)
        ]
    shape, dtype = (*batch.q.shape[:-1], case.value_dim), batch.output_dtype

    def attend() -> Tensor:
        out = torch.empty(shape, dtype=dtype, device=q.device)
        for run, rows in plans:
            run(out=out[rows])
        return out.view(*q.shape[:-1], -1)

    return attend


def _parts(case: Case) -> list[tuple[int, slice]]:
    """Neighbouring requests that go to one kernel, after the queries that each decodes, or 0."""

    def decoded(queries: int, keys: int) -> int:
        # Several queries are taken for a draft, in which each sees those before it.
        is_draft = case.causal and queries <= min(MOST_DECODE_QUERIES, keys)
        return queries if queries == 1 or is_draft else 0

    parts, first = [], 0
    for queries, alike in groupby(map(decoded, *each_request(case.runs))):
        end = first + len(list(alike))
        parts.append((queries, slice(first, end)))
        first = end
    return parts


def _check_supported(case: Case, q: Tensor) -> None:
    import flashinfer

    need_gpu(q, 8)
    need_half_precision(case)
    sizes, softcap = (case.head_dim, case.value_dim), case.feature("softcap")
    if tuple(map(int, flashinfer.__version__.split(".")[:2])) < OLDEST_RELEASE:
        raise NotImplementedError("it needs FlashInfer {}.{} or later".format(*OLDEST_RELEASE))
    if case.pass_ != "forward":
        raise NotImplementedError("FlashInfer has no backward pass")
    if case.window and not case.causal:
        raise NotImplementedError("FlashInfer has no two-sided window")
    if case.dtype == "fp8":
        need_gpu(q, 9, 9)
        if case.feature("top_k") and not case.feature("latent"):
            raise NotImplementedError("top_k: FlashInfer decodes no FP8 queries")
    if case.feature("latent"):
        if not case.has_deepseeks_cache or case.window or softcap or case.feature("sinks"):
            raise NotImplementedError("latent: FlashInfer has DeepSeek's form alone")
    elif sizes not in HEAD_SIZES:
        raise NotImplementedError(f"FlashInfer has no kernel for head sizes {sizes}")
    elif sum(map(bool, (softcap, case.feature("sinks"), case.dtype == "fp8"))) > 1:
        raise NotImplementedError("FlashInfer cannot join softcap, sinks and FP8 queries")
