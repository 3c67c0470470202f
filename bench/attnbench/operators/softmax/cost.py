"""The arithmetic that a case needs and the bytes that it must move, whoever computes it."""

from dataclasses import dataclass
from functools import lru_cache

from attnbench.core.case import ELEMENT_BYTES
from attnbench.core.lengths import Run
from attnbench.core.results import Seen
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.features.mask import must_evaluate_mask, narrow_by_mask
from attnbench.operators.softmax.features.top_k import expected_keys


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """In bytes."""

    q: int
    k: int
    v: int
    out: int


def useful_flops(case: Case, seen: Seen | None = None) -> int:
    """Forward is QKᵀ and PV. Backward recomputes QKᵀ, then takes dV, dP, dQ and dK."""
    forward, backward = case.head_dim + case.value_dim, 3 * case.head_dim + 2 * case.value_dim
    width = {"forward": forward, "backward": backward, "both": forward + backward}[case.pass_]
    return 2 * (seen or count_seen(case)).pairs * width


def least_bytes(case: Case, seen: Seen | None = None) -> int:
    """Each input read once and each output written once. Backward also has their gradients."""
    sizes = tensor_sizes(case, seen)
    return {"forward": 1, "backward": 2, "both": 3}[case.pass_] * sum(vars(sizes).values())


def tensor_sizes(case: Case, seen: Seen | None = None) -> Sizes:
    queries = case.heads * case.total_queries
    keys, element = (seen or count_seen(case)).keys, ELEMENT_BYTES[case.dtype]
    sizes = Sizes(
        q=queries * case.head_dim * element,
        k=keys * case.head_dim * element,
        v=keys * case.value_dim * element,
        out=queries * case.value_dim * ELEMENT_BYTES[case.output_dtype],
    )
    for feature in case.active_features:
        sizes = feature.resize(case, sizes)
    return sizes


@lru_cache(maxsize=4096)
def count_seen(case: Case) -> Seen:
    """Only a worker can evaluate an irregular mask, so here it counts as hiding nothing."""
    has_own_mask = case.feature("mask") and not must_evaluate_mask(case)
    is_plain = not (has_own_mask or case.feature("top_k")) and (case.causal or not case.window)
    count = _count_band if is_plain else _count_rows
    counts = [(run.requests, *count(case, run)) for run in case.runs]
    return Seen(
        pairs=case.heads * sum(requests * pairs for requests, pairs, _ in counts),
        keys=case.kv_heads * sum(requests * keys for requests, _, keys in counts),
    )


def visible_keys(case: Case, run: Run, row: int) -> range:
    """Causal masks are aligned bottom-right. An irregular mask may hide some of these too."""
    position = row + run.keys - run.queries
    before, after = case.reach
    keys = range(
        0 if before is None else max(position - before, 0),
        run.keys if after is None else min(position + after + 1, run.keys),
    )
    return narrow_by_mask(case, position, keys) if case.feature("mask") else keys


def _count_band(case: Case, run: Run) -> tuple[int, int]:
    if not case.causal:
        return run.queries * run.keys, run.keys
    window = case.window or run.keys

    def square(length: int) -> int:
        ramp = min(length, window)
        return ramp * (ramp + 1) // 2 + (length - ramp) * window

    # Aligned bottom-right, the queries are the last rows of a square mask.
    pairs = square(run.keys) - square(max(run.keys - run.queries, 0))
    return pairs, min(run.keys, run.queries + window - 1)


def _count_rows(case: Case, run: Run) -> tuple[int, int]:
    counts, keys, reached = [], 0, 0
    for row in range(run.queries):
        if seen := visible_keys(case, run, row):  # which only ever move to the right
            counts.append(len(seen))
            keys += seen.stop - max(seen.start, reached)
            reached = seen.stop
    if top_k := case.feature("top_k"):
        return sum(min(count, top_k) for count in counts), expected_keys(case, counts, keys)
    return sum(counts), keys
