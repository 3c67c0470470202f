"""What a mask function lets through, found by evaluating it on every pair."""

from collections.abc import Iterator

import torch
from torch import Tensor

from attnbench.core.lengths import Run, places_of_runs
from attnbench.core.results import Seen
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.inputs import Inputs
from attnbench.operators.softmax.parts import SCORES_AT_ONCE
from attnbench.operators.softmax.reference import Block

Spot = tuple[int, int]  # a packed tensor's token and head


def evaluate_seen(inputs: Inputs) -> Seen:
    case = inputs.case
    pairs = keys = 0
    for blocks in _blocks_by_run(inputs):
        ever = None
        for block in blocks:
            seen = block.visible()
            assert seen is not None
            requests, heads, rows, columns = (index.numel() for index in block.indices)
            seen = seen[(None,) * (4 - seen.dim())].expand(-1, -1, rows, columns)
            # A mask that is the same for each request or head was evaluated once for them all.
            pairs += int(seen.count_nonzero()) * requests * heads // seen.shape[:2].numel()
            ever = seen.any(2) if ever is None else ever | seen.any(2)
        assert ever is not None
        by_group = ever.expand(requests, heads, columns).unflatten(1, (case.kv_heads, -1))
        keys += int(by_group.any(2).count_nonzero())
    return Seen(pairs, keys)


def find_hidden_pair(inputs: Inputs) -> tuple[Spot, Spot] | None:
    """A query and a key that `causal` and `window` let through, and a feature hides."""
    case = inputs.case
    for (run, place), blocks in zip(places_of_runs(case.runs), _blocks_by_run(inputs), strict=True):
        for block in blocks:
            seen, band = block.visible(), block.in_band()
            assert seen is not None
            hidden = (~seen if band is None else band & ~seen)[(None,) * (4 - seen.dim())]
            if hidden.any():
                first = torch.unravel_index(hidden.flatten().byte().argmax(), hidden.shape)
                request, head, row, key = map(int, first)
                row += int(block.indices[2].min())
                query = place.query + request * run.queries + row
                key += place.key + request * run.keys
                return (query, head), (key, head * case.kv_heads // case.heads)
    return None


def index_grid(
    case: Case, run: Run, first_request: int = 0
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Every request, head, row and key of a run, shaped to broadcast."""
    request, head, row, key = (
        torch.arange(size, device=case.device).view(
            [-1 if each == axis else 1 for each in range(4)]
        )
        for axis, size in enumerate((run.requests, case.heads, run.queries, run.keys))
    )
    return request + first_request, head, row, key


def _blocks_by_run(inputs: Inputs) -> Iterator[list[Block]]:
    for run, place in places_of_runs(inputs.case.runs):
        request, head, row, key = index_grid(inputs.case, run, place.request)
        shift = run.keys - run.queries
        one_row = Block(inputs, (request, head, row[:, :, :1], key), shift).visible()
        assert one_row is not None
        step = max(SCORES_AT_ONCE // max(one_row.numel(), run.keys), 1)
        yield [Block(inputs, (request, head, rows, key), shift) for rows in row.split(step, dim=2)]
