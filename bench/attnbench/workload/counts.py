"""The arithmetic that a case needs, whoever computes it."""

from attnbench.workload.case import Case, Pass

# Forward is QKᵀ and PV. Backward recomputes QKᵀ, then takes dV, dP, dQ and dK.
MATMULS: dict[Pass, int] = {"forward": 2, "backward": 5, "both": 7}


def useful_flops(case: Case) -> int:
    return MATMULS[case.pass_] * 2 * case.batch * case.heads * visible_pairs(case) * case.head_dim


def visible_pairs(case: Case) -> int:
    """The (query, key) pairs of one head that the mask lets through."""
    if not case.causal:
        return case.seq_len * case.kv_len
    window = case.window or case.kv_len

    def square(length: int) -> int:
        ramp = min(length, window)
        return ramp * (ramp + 1) // 2 + (length - ramp) * window

    # Aligned bottom-right, the queries are the last rows of a square mask.
    return square(case.kv_len) - square(max(case.kv_len - case.seq_len, 0))
