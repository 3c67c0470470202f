"""flash-linear-attention's own Triton kernels: by chunks, or a token at a time."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import WAY, Call, Implementation, Library, in_one_of
from attnbench.operators.gated_delta.case import Case
from attnbench.operators.needs import need_gpu, need_half_precision

if TYPE_CHECKING:
    from torch import Tensor

MOST_RECURRENT_TOKENS = 16  # up to which the kernel for single tokens is the one to use
CHUNK = 64


def ways(case: Case) -> list[str]:
    if case.pass_ != "forward":
        return ["chunk"]
    if case.seq_len <= MOST_RECURRENT_TOKENS:
        return ["recurrent"]
    return ["chunk", "recurrent"] if case.seq_len <= CHUNK else ["chunk"]


ENTRY = Implementation(
    prepare=f"{__name__}:prepare",
    knobs=(WAY,),
    supports=("requests",),
    # It would hand the call to FlashQLA or FlashKDA, if they are installed.
    library=Library(
        "fla",
        ("fla-core", "flash-linear-attention"),
        (("FLA_FLASH_QLA", "0"), ("FLA_FLASH_KDA", "0")),
    ),
    ways=ways,
    compiles=True,
)


@in_one_of(ways)
def prepare(
    case: Case, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, *, way: str, **given: Any
) -> Call:
    from fla.ops import gated_delta_rule, kda

    need_gpu(q, 8)
    if way == "chunk":
        need_half_precision(case)  # its products in fp32 are TF32
    function = {
        ("head", "chunk"): gated_delta_rule.chunk_gated_delta_rule,
        ("head", "recurrent"): gated_delta_rule.fused_recurrent_gated_delta_rule,
        ("channel", "chunk"): kda.chunk_kda,
        ("channel", "recurrent"): kda.fused_recurrent_kda,
    }[case.decay, way]
    if case.pass_ != "forward":
        given["disable_recompute"] = True  # faster, for more memory
    return partial(function, q, k, v, g=g, beta=beta, output_final_state=True, **given)
