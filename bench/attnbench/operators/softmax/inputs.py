"""A case's values, in one form for every layout: all requests packed end to end."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from attnbench.core.feature import Probe
from attnbench.core.lengths import each_request
from attnbench.core.ruler import TORCH_DTYPES, FindFunction
from attnbench.operators.softmax.case import Case

Side = Literal["queries", "keys"]


class Inputs:
    """N(0,1) values, shaped by a probe. Each tensor is (tokens, heads, size)."""

    def __init__(
        self, case: Case, seed: int, find_function: FindFunction, probe: Probe | None = None
    ) -> None:
        self.case, self.find_function = case, find_function
        self.generator = torch.Generator(case.device).manual_seed(seed)
        queries = case.total_queries
        keys = sum(run.requests * run.keys for run in case.runs)
        self.q = self._normal(queries, case.heads, case.head_dim)
        self.k = self._normal(keys, case.kv_heads, case.head_dim)
        self.v: Tensor | None = self._normal(
            keys, case.kv_heads, case.value_dim
        )  # None: it is in K
        self.d_out = (
            None if case.pass_ == "forward" else self._normal(queries, case.heads, case.value_dim)
        )
        self.extras: dict[str, Any] = {}
        self.features = case.active_features
        for feature in self.features:
            feature.draw(self)
        if probe:
            probe.shape(self)
        for feature in self.features:
            feature.settle(self)

    def by_run(self, packed: Tensor, side: Side) -> list[Tensor]:
        """Views of shape (requests, length, ...), one for each run of the batch."""
        shapes = [(run.requests, getattr(run, side)) for run in self.case.runs]
        parts = packed.split([requests * length for requests, length in shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]

    @cached_property
    def first_queries(self) -> Tensor:
        """Where each request starts among the packed queries."""
        queries = torch.tensor(each_request(self.case.runs)[0], device=self.q.device)
        return queries.cumsum(0) - queries

    def query_positions(self) -> Callable[[Tensor, Tensor], Tensor]:
        """From a request and a row to the query's place among the keys: the last is at the last."""
        shifts = [
            keys - queries for queries, keys in zip(*each_request(self.case.runs), strict=True)
        ]
        if len(set(shifts)) == 1:  # so that the result is the same for the whole batch
            shift = shifts[0]
            return lambda request, row: row + shift
        by_request = torch.tensor(shifts, device=self.q.device)
        return lambda request, row: row + by_request[request]

    def spread(self, deviation: float) -> None:
        """Gives the scores of N(0,1) values this standard deviation."""
        self.q.mul_(deviation / (self.case.softmax_scale * math.sqrt(self.case.head_dim)))

    def reserve(self, column: int) -> tuple[Tensor, Tensor]:
        """Clears a column of Q and K, and gives the two. From the end, as a latent V starts K."""
        index = -1 - column % self.case.head_dim
        return self.q[..., index].zero_(), self.k[..., index].zero_()

    def lead(
        self, queries: Tensor | Sequence[Tensor], keys: Tensor | Sequence[Tensor], nats: float
    ) -> None:
        """Adds to the scores between these parts of a reserved column, and to no others."""
        for views in (queries, keys):
            for view in [views] if isinstance(views, Tensor) else views:
                view.fill_(math.sqrt(nats / self.case.softmax_scale))

    def _normal(self, *shape: int) -> Tensor:
        dtype = TORCH_DTYPES[self.case.output_dtype]
        return torch.randn(shape, dtype=dtype, device=self.case.device, generator=self.generator)
