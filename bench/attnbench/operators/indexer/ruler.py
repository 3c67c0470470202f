"""The indexer in a worker: its tensors, and which of its logits are judged."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from attnbench.core.lengths import Place, Run, each_request, places_of_runs, starts_of
from attnbench.core.mismatch import wrong_form
from attnbench.core.operator import Inputs, Part
from attnbench.core.ruler import Tensors
from attnbench.operators.indexer.case import Case
from attnbench.operators.plain.ruler import PlainRuler

VALUES_AT_ONCE = 2**25


def draw(case: Case) -> Inputs:
    queries, keys = each_request(case.runs)
    rows, columns = [case.batch, case.seq_len], [case.batch, case.kv_len]
    packing = {}
    if case.feature("requests"):
        rows, columns = [sum(queries)], [sum(keys)]
        starts = {"cu_seqlens_q": starts_of(queries), "cu_seqlens_k": starts_of(keys)}
        packing = {name: torch.tensor(each, dtype=torch.int32) for name, each in starts.items()}
    return {
        "q": torch.randn(*rows, case.heads, case.head_dim).to(case.torch_dtype),
        "k": torch.randn(*columns, case.head_dim).to(case.torch_dtype),
        "weights": torch.randn(*rows, case.heads) * (case.heads * case.head_dim) ** -0.5,
        **packing,
    }


def weigh_one_head(inputs: Inputs) -> None:
    """Each query takes another. In a sum of many heads, a fault in one counts for little."""
    weights = inputs["weights"]
    rows = weights.view(-1, weights.shape[-1])
    heads = torch.arange(rows.shape[1])
    rows.mul_(heads == heads.flip(0)[torch.arange(len(rows)) % len(heads), None])


def parts(case: Case, inputs: Inputs) -> Iterator[Part]:
    """Some rows of some requests, with the keys that the last of those rows sees."""
    for run, place in places_of_runs(case.runs):
        q, weights = (_of_run(case, run, place, inputs[name]) for name in ("q", "weights"))
        k = inputs["k"].flatten(0, -2)[place.key :][: run.requests * run.keys]
        k = k.unflatten(0, (run.requests, -1))
        row_step = max(VALUES_AT_ONCE // run.keys, 1)
        request_step = max(VALUES_AT_ONCE // (run.keys * max(run.queries, case.head_dim)), 1)
        for requests in _slices(run.requests, request_step):
            for rows in _slices(run.queries, row_step):
                keys = slice(rows.stop + run.keys - run.queries)
                own = {"q": q[requests, rows], "k": k[requests, keys]}
                cut = partial(_cut, case, run, place, (requests, rows, keys))
                yield Part(own | {"weights": weights[requests, rows]}, cut)


class IndexerRuler(PlainRuler):
    def solve(self, inputs: Inputs) -> Tensors:
        return {name: _seen_only(each) for name, each in super().solve(inputs).items()}


def _seen_only(logits: Tensor) -> Tensor:
    """With 0 for each logit that its query may not see: kernels leave anything there."""
    return logits.tril(logits.shape[-1] - logits.shape[-2])


def key_counts(case: Case) -> Tensor:
    """How many keys each query of the batch sees."""
    counts = [
        torch.arange(keys - queries, keys, dtype=torch.int32, device=case.device).repeat(requests)
        for requests, queries, keys in case.runs
    ]
    return torch.cat(counts) + 1


def _shape_of_logits(case: Case) -> torch.Size:
    rows = (
        [sum(each_request(case.runs)[0])]
        if case.feature("requests")
        else [case.batch, case.seq_len]
    )
    return torch.Size([*rows, case.kv_len])


def _cut(
    case: Case, run: Run, place: Place, share: tuple[slice, ...], name: str, logits: Tensor
) -> Tensor:
    if failure := wrong_form(name, logits, shape=_shape_of_logits(case)):
        raise failure
    return _seen_only(_of_run(case, run, place, logits)[share])


def _of_run(case: Case, run: Run, place: Place, by_query: Tensor) -> Tensor:
    packed = by_query if case.feature("requests") else by_query.flatten(0, 1)
    own: Tensor = packed[place.query :][: run.requests * run.queries].unflatten(0, run[:2])
    return own


def _slices(length: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, length)) for first in range(0, length, step)]
