"""The kernels of `attnkernels`, which the harness calls as it would any user's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import Call, Implementation
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.features.score import ALIBI, BIASES, alibi_slopes

if TYPE_CHECKING:
    from torch import Tensor


def _with_mask_and_bias(
    attend: Callable[..., Tensor],
    case: Case,
    *tensors: Tensor,
    mask_mod: Callable[..., Tensor] | None = None,
    score_mod: Callable[..., Tensor] | None = None,
    **given: Any,
) -> Call:
    """Made once, as a model would for all of its layers."""
    import torch

    import attnkernels
    from attnbench.operators.softmax.visibility import index_grid

    score, q = case.feature("score"), tensors[0]
    if score and score not in BIASES:
        raise NotImplementedError("score: it can add a bias, but not change the scores")
    needed = ["mask"] * bool(mask_mod) + ["alibi" if score == ALIBI else "bias"] * bool(score)
    if lacking := [name for name in needed if name not in signature(attend).parameters]:
        raise NotImplementedError(f"{attend.__name__} takes no {' or '.join(lacking)}")
    if mask_mod:
        sizes = case.batch, case.heads, case.seq_len, case.kv_len
        given["mask"] = attnkernels.make_mask(mask_mod, *sizes, device=q.device)
    if score == ALIBI:
        given["alibi"] = torch.tensor(alibi_slopes(case.heads), device=q.device)
    elif score_mod:
        given["bias"] = score_mod(q.new_zeros(()), *index_grid(case, case.runs[0]))
    return partial(attend, *tensors, **given)


def _flash(**kwargs: str | bool) -> Implementation:
    return Implementation(
        call="attnkernels:flash_attention",
        knobs=("block_m", "block_n", "num_warps", "num_stages"),
        packed_call="attnkernels:flash_attention_varlen",
        kwargs=kwargs,
        supports=(
            *("scale", "softcap", "sinks", "head_dim_v", "latent"),
            *("requests", "page_size", "kv_dtype"),
        ),
        adapter=_with_mask_and_bias,
        adapts=("mask", "score"),
        algorithm="flash",
    )


ENTRIES = {
    "flash": _flash(),
    "flash-portable": _flash(path="portable"),
    "flash-invariant": _flash(batch_invariant=True),
    "flash-v1": Implementation(
        call="attnkernels:flash_attention_v1",
        knobs=("sram_kb",),
        supports=("scale",),
        algorithm="flash-v1",
    ),
    "naive": Implementation(call="attnkernels:naive_attention", algorithm="naive"),
}
