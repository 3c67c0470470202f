"""The inputs that a case is checked on, besides N(0,1)."""

from torch import Tensor

from attnbench.core.feature import Probe
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.cost import visible_keys
from attnbench.operators.softmax.inputs import Inputs

# exp() overflows fp32 above 88, and each of these is that far above the one before.
SPREAD, SINK_NATS, OUTLIER_NATS = 8, 130, 260
EDGE_NATS = 16


def check_probes(case: Case, *, bounded_scores: bool) -> list[Probe]:
    probes = [probe for feature in case.active_features for probe in feature.probes(case)]
    # On a square mask the first rows have few keys, and show a key too many or too few.
    if case.window or any(run.keys != run.queries for run in case.runs):
        probes.append(Probe("high scores at the mask's edges", _mark_edges, large_scores=True))
    return probes if bounded_scores else [*probes, HARD]


def _harden(inputs: Inputs) -> None:
    inputs.spread(SPREAD)
    case, sinks, outliers = inputs.case, inputs.reserve(0), inputs.reserve(1)
    for run, queries, keys in zip(case.runs, *_by_run(inputs, sinks), strict=True):
        inputs.lead(queries[:, (run.queries - 1) % 4 :: 4], keys[:, 0], SINK_NATS)
    # For some rows every score is far below 0, which a maximum that starts at 0 cannot take.
    queries, keys = inputs.reserve(2)
    inputs.lead(queries[1::5] if len(queries) > 1 else queries, keys, SINK_NATS)
    queries.neg_()
    for run, queries, keys in zip(case.runs, *_by_run(inputs, outliers), strict=True):
        seen = visible_keys(case, run, run.queries - 1)
        inputs.lead(queries[:, -1, ::2], keys[:, seen[len(seen) // 2]], OUTLIER_NATS)


def _mark_edges(inputs: Inputs) -> None:
    """For the first and the last query, its outermost keys lead, and so do those just beyond."""
    inputs.spread(1)
    case = inputs.case
    for column in range(2):
        for run, queries, keys in zip(
            case.runs, *_by_run(inputs, inputs.reserve(column)), strict=True
        ):
            row = column * (run.queries - 1)
            if seen := visible_keys(case, run, row):
                edges = {seen.start - 1, seen.start, seen.stop - 1, seen.stop} - {-1, run.keys}
                inputs.lead(queries[:, row], [keys[:, edge] for edge in edges], EDGE_NATS)


def _by_run(inputs: Inputs, columns: tuple[Tensor, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    return inputs.by_run(columns[0], "queries"), inputs.by_run(columns[1], "keys")


_ADVICE = ". If it assumes small scores on purpose, say `bounded_scores: true`"
HARD = Probe("large scores, a sink and an outlier", _harden, large_scores=True, advice=_ADVICE)
