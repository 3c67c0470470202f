"""FlashInfer's kernels for a decay by head. They keep V first, so the state is transposed."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import WAY, Call, Implementation, Library, in_one_of
from attnbench.core.lengths import each_request, starts_of
from attnbench.operators.gated_delta.case import Case
from attnbench.operators.needs import need_gpu, need_half_precision

if TYPE_CHECKING:
    from torch import Tensor


def ways(case: Case) -> list[str]:
    # Its kernel for decoding computes in bf16, whatever it is given.
    return ["decode" if case.seq_len == 1 and case.dtype == "bf16" else "prefill"]


ENTRY = Implementation(
    prepare=f"{__name__}:prepare",
    knobs=(WAY,),
    supports=("requests",),
    library=Library("flashinfer", ("flashinfer-python",)),
    ways=ways,
    compiles=True,
)


@in_one_of(ways)
def prepare(case: Case, *tensors: Tensor, way: str, initial_state: Tensor, **given: Any) -> Call:
    need_gpu(initial_state, 9)
    need_half_precision(case)
    if case.pass_ != "forward":
        raise NotImplementedError("FlashInfer has no backward pass")
    if (case.decay, case.head_dim, case.head_dim_v) != ("head", 128, 128):
        raise NotImplementedError("it needs a decay by head, and heads of 128")
    packed, state = [each.flatten(0, 1) for each in tensors], initial_state.mT.contiguous()
    run = (_decode if way == "decode" else _prefill)(case, state, *packed)

    def attend() -> tuple[Tensor, Tensor]:
        out, final_state = run()
        return out.view(tensors[2].shape), final_state[-case.batch :].mT

    return attend


def _prefill(
    case: Case, state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor
) -> Call:
    from flashinfer.gdn_prefill import chunk_gated_delta_rule

    return partial(
        chunk_gated_delta_rule,
        *(q, k, v, g.exp(), beta.float()),
        initial_state=state,
        output_final_state=True,
        cu_seqlens=starts_of(each_request(case.runs)[0]),
        max_seqlen=case.seq_len,
    )


def _decode(
    case: Case, state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor
) -> Call:
    """It takes the gates before their softplus and sigmoid, and writes into a pool of states."""
    import torch
    from flashinfer.gdn_decode import gated_delta_rule_decode_pretranspose as decode

    slots = torch.arange(2 * case.batch, dtype=torch.int32, device=q.device)
    zeros = g.new_zeros(case.heads)
    call = partial(
        decode,
        *(each[:, None] for each in (q, k, v)),
        state=None,
        A_log=zeros,
        a=(-g).expm1().log()[:, None],
        dt_bias=zeros,
        b=beta.float().logit(1e-7)[:, None],
        use_qk_l2norm=False,
        initial_state=torch.cat([state, torch.full_like(state, torch.nan)]),
        initial_state_indices=slots[: case.batch].clone(),
        output_state_indices=slots[case.batch :].clone(),
    )
    return lambda: call(output=torch.empty_like(v)[:, None])
