"""The lengths of a batch's requests, and vLLM's notation for them: `2q2k_32q1s4k`."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

_RUN = re.compile(r"(\d{1,12})?q(\d{1,12})(k?)(?:s(\d{1,12})(k?))?")


class Run(NamedTuple):
    """Requests that follow one another and have the same lengths."""

    requests: int
    queries: int
    keys: int


class Place(NamedTuple):
    """Where a run starts in its batch."""

    request: int = 0
    query: int = 0
    key: int = 0


@lru_cache(maxsize=4096)
def parse_runs(notation: str) -> tuple[Run, ...]:
    """Raises ValueError, with the part that is wrong."""
    runs = []
    for part in notation.lower().split("_"):
        if not (found := _RUN.fullmatch(part.strip())):
            raise ValueError(part)
        queries = int(found[2]) * (1024 if found[3] else 1)
        keys = int(found[4]) * (1024 if found[5] else 1) if found[4] else queries
        runs.append(Run(int(found[1] or 1), queries, keys))
    return tuple(runs)


def format_runs(runs: Iterable[Run]) -> str:
    """One spelling for each batch, so that it has one id."""
    parts = []
    for (queries, keys), alike in groupby(runs, key=lambda run: run[1:]):
        requests = sum(run.requests for run in alike)
        cached = f"s{short(keys)}" if keys != queries else ""
        parts.append(f"{requests if requests > 1 else ''}q{short(queries)}{cached}")
    return "_".join(parts)


def each_request(runs: Iterable[Run]) -> tuple[list[int], list[int]]:
    """Every request's queries, and every request's keys."""
    pairs = [run[1:] for run in runs for _ in range(run.requests)]
    return [queries for queries, _ in pairs], [keys for _, keys in pairs]


def places_of_runs(runs: Iterable[Run]) -> Iterator[tuple[Run, Place]]:
    place = Place()
    for run in runs:
        yield run, place
        place = Place(
            place.request + run.requests,
            place.query + run.requests * run.queries,
            place.key + run.requests * run.keys,
        )


def starts_of(lengths: Iterable[int], device: Any = "cuda") -> "Tensor":
    """Where each request starts in a packed batch, and where the last ends: `cu_seqlens`."""
    import torch

    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)


def short(length: int) -> str:
    return str(length) if length % 1024 else f"{length // 1024}k"
