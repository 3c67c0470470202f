"""Parts of a case that are small enough to compute the reference for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from attnbench.core.lengths import Place, Run, places_of_runs
from attnbench.operators.softmax.case import Case

# Budgets, in elements, that keep a sample to milliseconds. A small case is its own sample.
SAMPLED_KEYS = 2**22
SAMPLED_SCORES = 2**23
SAMPLED_SCORES_BACKWARD = 2**25  # dK and dV need every row of a head
SAMPLED_RUNS = 3
FEWEST_ROWS = 64
SCORES_AT_ONCE = 2**26
VALUES_AT_ONCE = 2**24


@dataclass(frozen=True)
class Part:
    """Some rows of some groups of one run. A group is a request's KV head with its query heads."""

    case: Case
    run: Run
    place: Place
    groups: Sequence[int]
    rows: Sequence[int]

    @cached_property
    def indices(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Request, head, row and key, shaped to broadcast over the scores."""
        size = self.case.heads // self.case.kv_heads
        requests, kv_heads = (each.view(-1, 1, 1, 1) for each in self._requests_and_kv_heads)
        return (
            requests + self.place.request,
            kv_heads * size + self._tensor(range(size)).view(1, -1, 1, 1),
            self._tensor(self.rows).view(1, 1, -1, 1),
            self._tensor(range(self.run.keys)).view(1, 1, 1, -1),
        )

    def of_queries(self, packed: Tensor) -> Tensor:
        """As (groups, heads in a group, rows, size)."""
        request, head, row, _ = (index[..., 0] for index in self.indices)
        first = self.place.query - self.place.request * self.run.queries
        return packed[first + request * self.run.queries + row, head]

    def of_keys(self, packed: Tensor) -> Tensor:
        """As (groups, 1, keys, size)."""
        requests, kv_heads = self._requests_and_kv_heads
        own = packed.narrow(0, self.place.key, self.run.requests * self.run.keys)
        by_request: Tensor = own.unflatten(0, (self.run.requests, -1))
        return by_request[requests, :, kv_heads].unsqueeze(1)

    @cached_property
    def _requests_and_kv_heads(self) -> tuple[Tensor, Tensor]:
        groups = self._tensor(self.groups)
        return groups // self.case.kv_heads, groups % self.case.kv_heads

    def _tensor(self, numbers: Sequence[int]) -> Tensor:
        if isinstance(numbers, range):  # with no copy from the host, which would wait for the GPU
            return torch.arange(numbers.start, numbers.stop, device=self.case.device)
        return torch.tensor(numbers, device=self.case.device)


def sample_parts(case: Case) -> list[Part]:
    """Spread evenly, with both ends, where indexing goes wrong. It is the same every time."""
    places = list(places_of_runs(case.runs))
    longest = max(range(len(places)), key=lambda index: places[index][0].keys)
    parts = []
    for index in sorted({longest, *_spread(len(places), SAMPLED_RUNS)}):
        run, place = places[index]
        scores_a_row, all_groups = (
            case.heads // case.kv_heads * run.keys,
            run.requests * case.kv_heads,
        )
        groups = SAMPLED_KEYS // (run.keys * case.head_dim)
        if case.pass_ == "forward":
            groups = min(max(groups, 3), all_groups)
            rows = max(SAMPLED_SCORES // (groups * scores_a_row), FEWEST_ROWS)
        else:
            affordable = SAMPLED_SCORES_BACKWARD // (scores_a_row * run.queries)
            groups, rows = max(min(groups, affordable), 2), run.queries
        parts.append(
            Part(case, run, place, _spread(all_groups, groups), _spread(run.queries, rows))
        )
    return parts


def all_parts(case: Case) -> Iterator[Part]:
    for run, place in places_of_runs(case.runs):
        rows, groups = case.heads // case.kv_heads * run.queries, run.requests * case.kv_heads
        values = max(rows, run.keys) * case.head_dim
        step = max(min(SCORES_AT_ONCE // (rows * run.keys), VALUES_AT_ONCE // values), 1)
        for start in range(0, groups, step):
            yield Part(
                case, run, place, range(start, min(start + step, groups)), range(run.queries)
            )


def _spread(population: int, count: int) -> Sequence[int]:
    if count >= population:
        return range(population)
    return [index * (population - 1) // (count - 1) for index in range(count)]
