"""The arithmetic that a case needs and the bytes that it must move, whoever computes it."""

from attnbench.core.case import ELEMENT_BYTES
from attnbench.core.results import Seen
from attnbench.operators.gated_delta.case import Case

FP32 = ELEMENT_BYTES["fp32"]
# Backward has two products for each of forward's, and a gradient for each tensor.
FORWARDS = {"forward": 1, "backward": 2, "both": 3}


def useful_flops(case: Case, seen: Seen | None = None) -> int:
    """A step has three products with the state: Sᵀk, the update and Sᵀq. Chunks add more."""
    a_token = 3 * 2 * case.heads * case.head_dim * case.head_dim_v
    return FORWARDS[case.pass_] * case.total_queries * a_token


def least_bytes(case: Case, seen: Seen | None = None) -> int:
    """Each input read once and each output written once."""
    q_and_k = 2 * case.key_heads * case.head_dim
    v_out_and_beta = case.heads * (2 * case.head_dim_v + 1)
    g = case.heads * (case.head_dim if case.decay == "channel" else 1)
    a_token = (q_and_k + v_out_and_beta) * ELEMENT_BYTES[case.dtype] + g * FP32
    states = 2 * case.batch * case.heads * case.head_dim * case.head_dim_v * FP32
    return FORWARDS[case.pass_] * (case.total_queries * a_token + states)
