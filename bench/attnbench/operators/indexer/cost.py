"""The arithmetic that a case needs and the bytes that it must move, whoever computes it."""

from attnbench.core.case import ELEMENT_BYTES
from attnbench.core.results import Seen
from attnbench.operators.indexer.case import Case

FP32 = ELEMENT_BYTES["fp32"]


def useful_flops(case: Case, seen: Seen | None = None) -> int:
    """Of the products q·k."""
    return 2 * _seen_pairs(case) * case.heads * case.head_dim


def least_bytes(case: Case, seen: Seen | None = None) -> int:
    """Each input read once, and each logit that a query may see written once."""
    a_key = case.head_dim * ELEMENT_BYTES[case.dtype]
    a_query = case.heads * (a_key + FP32)  # with its weights
    keys = sum(run.requests * (run.keys // case.tokens_a_key) for run in case.runs)
    return case.total_queries * a_query + keys * a_key + _seen_pairs(case) * FP32


def _seen_pairs(case: Case) -> int:
    def in_prefill(tokens: int) -> int:
        keys, rest = divmod(tokens, case.tokens_a_key)
        return case.tokens_a_key * keys * (keys - 1) // 2 + keys * (rest + 1)

    return sum(
        n * (in_prefill(keys) - in_prefill(keys - queries)) for n, queries, keys in case.runs
    )
