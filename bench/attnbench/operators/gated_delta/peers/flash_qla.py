"""FlashQLA: the Qwen team's fused kernels for a decay by head."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import Call, Implementation, Library
from attnbench.operators.gated_delta.case import Case
from attnbench.operators.needs import need_gpu, need_half_precision

if TYPE_CHECKING:
    from torch import Tensor

ENTRY = Implementation(
    prepare=f"{__name__}:prepare",
    supports=("requests",),
    library=Library("flash_qla", ("flash-qla",)),
    compiles=True,
)


def prepare(
    case: Case, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, **given: Any
) -> Call:
    from flash_qla import chunk_gated_delta_rule

    need_gpu(q, 9)
    need_half_precision(case)
    if (case.decay, case.head_dim, case.head_dim_v) != ("head", 128, 128):
        raise NotImplementedError("it needs a decay by head, and heads of 128")
    return partial(chunk_gated_delta_rule, q, k, v, g, beta, output_final_state=True, **given)
