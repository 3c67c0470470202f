"""FFPA's CuTe kernels for heads above 256. Its function for dense batches copies its result."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import WAY, Call, Implementation, Library, in_one_of
from attnbench.core.lengths import each_request, starts_of
from attnbench.operators.needs import need_gpu, need_half_precision
from attnbench.operators.softmax.case import Case

if TYPE_CHECKING:
    from torch import Tensor

HEAD_SIZES = range(320, 512 + 1, 64)  # for smaller ones it would call SDPA


def ways(case: Case) -> list[str]:
    return ["packed"] if case.feature("requests") else ["packed", "dense"]


ENTRIES = {
    "ffpa": Implementation(
        prepare=f"{__name__}:prepare",
        layout="bshd",
        knobs=(WAY,),
        supports=("scale", "requests"),
        library=Library("ffpa_attn", ("ffpa-attn",)),
        ways=ways,
    )
}


@in_one_of(ways)
def prepare(case: Case, q: Tensor, k: Tensor, v: Tensor, *, way: str, **_: Any) -> Call:
    from ffpa_attn import ffpa_attn_func, ffpa_attn_varlen_func

    need_gpu(q, 8)
    need_half_precision(case)
    if case.head_dim not in HEAD_SIZES or case.window:
        raise NotImplementedError("it needs heads of 320, 384, 448 or 512, and no window")
    if case.causal and any(run.queries > run.keys for run in case.runs):
        raise NotImplementedError("causal: it needs at least as many keys as queries")
    if way == "dense":
        heads_first = [each.transpose(1, 2) for each in (q, k, v)]
        options = {"is_causal": case.causal, "scale": case.softmax_scale, "backend": "cutedsl"}
        return lambda: ffpa_attn_func(*heads_first, enable_gqa=True, **options).transpose(1, 2)
    call = partial(
        ffpa_attn_varlen_func,
        *(each.flatten(0, -3) for each in (q, k, v)),
        *map(starts_of, each_request(case.runs)),
        *(case.seq_len, case.kv_len),
        softmax_scale=case.softmax_scale,
        causal=case.causal,
        enable_gqa=True,
    )
    return lambda: call().view(q.shape)
