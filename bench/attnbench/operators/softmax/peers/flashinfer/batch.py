"""A case's tensors as FlashInfer takes them: packed queries, and a cache of pages."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from attnbench.core.lengths import each_request, starts_of
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.peers.sparse import rows_in_pool

if TYPE_CHECKING:
    import torch
    from torch import Tensor

LARGEST_PAGE = 128


def page_size_of(case: Case) -> int:
    """Keys that are not in pages are seen as pages, as large as every request's length allows."""
    return int(
        case.feature("page_size") or math.gcd(LARGEST_PAGE, *(run.keys for run in case.runs))
    )


@dataclass(frozen=True)
class Batch:
    case: Case
    q: Tensor
    cache: tuple[Tensor, Tensor]
    table: Tensor  # each request's pages
    queries: list[int]
    keys: list[int]
    given: dict[str, Any]  # the features' keywords

    @classmethod
    def of(cls, case: Case, q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any]) -> Batch:
        """No key or value is copied."""
        import torch

        if case.feature("top_k"):  # each query is a request that decodes, from pages of one key
            rows = rows_in_pool(case, given)
            cache = k.flatten(0, -3)[:, None], v.flatten(0, -3)[:, None]
            counts, case = (rows >= 0).sum(1).tolist(), replace(case, window=None)
            return cls(case, q.flatten(0, -3), cache, rows, [1] * len(rows), counts, given)
        queries, keys = each_request(case.runs)
        size, table = page_size_of(case), given.get("page_table")
        if table is None:
            k, v = (each.flatten(0, -3).unflatten(0, (-1, size)) for each in (k, v))
            steps = torch.arange(case.kv_len // size, dtype=torch.int32, device=q.device)
            table = (starts_of(keys)[:-1, None] // size + steps).clamp_max(len(k) - 1)
        return cls(case, q.flatten(0, -3), (k, v), table, queries, keys, given)

    def rows(self, requests: slice) -> slice:
        return slice(sum(self.queries[: requests.start]), sum(self.queries[: requests.stop]))

    def part(self, requests: slice) -> Batch:
        return replace(
            self,
            q=self.q[self.rows(requests)],
            table=self.table[requests],
            queries=self.queries[requests],
            keys=self.keys[requests],
        )

    @property
    def page_size(self) -> int:
        return self.cache[0].shape[1]

    @property
    def output_dtype(self) -> torch.dtype:
        import torch

        return torch.bfloat16 if self.case.dtype == "fp8" else self.q.dtype

    @property
    def lengths(self) -> Tensor:
        return self.table.new_tensor(self.keys)

    @property
    def pages(self) -> tuple[Tensor, Tensor]:
        """The table in compressed rows: where each request's pages start, and all the pages."""
        import torch

        counts = [-(-length // self.page_size) for length in self.keys]
        places = torch.arange(self.table.shape[1], device=self.table.device)
        return starts_of(counts), self.table[places < self.table.new_tensor(counts)[:, None]]

    @property
    def last_page_lengths(self) -> Tensor:
        return (self.lengths - 1) % self.page_size + 1

    @property
    def packed_cache(self) -> list[Tensor]:
        """Of a case with no pages of its own, in which the requests' keys follow one another."""
        first = int(self.table[0, 0]) * self.page_size
        return [each.flatten(0, 1)[first : first + sum(self.keys)] for each in self.cache]
