"""The indexer in a worker: its tensors, and which of its logits are judged."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from attnbench.core.lengths import Place, Run, each_request, places_of_runs, starts_of
from attnbench.core.mismatch import wrong_form
from attnbench.core.operator import Inputs, Operator, Part
from attnbench.operators.indexer.case import Case
from attnbench.operators.indexer.reference import index

VALUES_AT_ONCE = 2**25


class Logits(Operator):
    reference = staticmethod(index)

    def inputs(self, case: Case) -> Inputs:
        queries, keys = each_request(case.stored_runs)
        rows, columns, packing = _rows(case), [case.batch, case.most_keys], {}
        if case.feature("requests"):
            columns = [sum(keys)]
            packing["cu_seqlens_q"] = starts_of(queries, case.device)
            packing["cu_seqlens_k"] = starts_of(keys, case.device)
        if case.feature("pool"):
            packing["counts"] = key_counts(case).view(rows)
        return {
            "q": torch.randn(*rows, case.heads, case.head_dim).to(case.torch_dtype),
            "k": torch.randn(*columns, case.head_dim).to(case.torch_dtype),
            "weights": torch.randn(*rows, case.heads) * (case.heads * case.head_dim) ** -0.5,
            **packing,
        }

    def hard_inputs(self, case: Case) -> Mapping[str, Callable[[Inputs], None]]:
        return {"all of a query's weight on one head": _weigh_one_head}

    def dimensions(self, case: Case, name: str) -> Sequence[str]:
        return ("token", "key") if case.feature("requests") else ("batch", "row", "key")

    def parts(self, case: Case, inputs: Inputs, every_value: bool) -> Iterator[Part]:
        """Some rows of some requests, with the keys that the last of those rows sees."""
        counts = key_counts(case).view(inputs["weights"].shape[:-1])
        by_query = {"q": inputs["q"], "weights": inputs["weights"], "counts": counts}
        for (run, place), tokens in zip(places_of_runs(case.stored_runs), case.runs, strict=True):
            of_run = {name: _of_run(case, run, place, each) for name, each in by_query.items()}
            k = inputs["k"].flatten(0, -2)[place.key :][: run.requests * run.keys]
            k = k.unflatten(0, (run.requests, -1))
            row_step = max(VALUES_AT_ONCE // run.keys, 1)
            request_step = max(VALUES_AT_ONCE // (run.keys * max(run.queries, case.head_dim)), 1)
            for requests in _slices(run.requests, request_step):
                for rows in _slices(run.queries, row_step):
                    last = rows.stop + tokens.keys - run.queries
                    keys = slice(max(last // case.tokens_a_key, 1))
                    own = {name: each[requests, rows] for name, each in of_run.items()}
                    cut = partial(_cut, case, run, place, (requests, rows, keys), own["counts"])
                    yield Part(own | {"k": k[requests, keys]}, cut)


def _weigh_one_head(inputs: Inputs) -> None:
    """Each query takes another. In a sum of many heads, a fault in one counts for little."""
    weights = inputs["weights"]
    rows = weights.view(-1, weights.shape[-1])
    heads = torch.arange(rows.shape[1])
    rows.mul_(heads == heads.flip(0)[torch.arange(len(rows)) % len(heads), None])


def key_counts(case: Case) -> Tensor:
    """How many keys each query of the batch sees."""
    counts = [
        torch.arange(keys - queries, keys, dtype=torch.int32, device=case.device).repeat(requests)
        for requests, queries, keys in case.runs
    ]
    return (torch.cat(counts) + 1) // case.tokens_a_key


def _rows(case: Case) -> list[int]:
    return [case.total_queries] if case.feature("requests") else [case.batch, case.seq_len]


def _cut(
    case: Case,
    run: Run,
    place: Place,
    share: tuple[slice, ...],
    counts: Tensor,
    name: str,
    logits: Tensor,
) -> Tensor:
    """With 0 for each logit that its query may not see: kernels leave anything there."""
    if failure := wrong_form(name, logits, shape=torch.Size([*_rows(case), case.most_keys])):
        raise failure
    own = _of_run(case, run, place, logits)[share]
    return own.where(torch.arange(own.shape[-1], device=own.device) < counts[..., None], 0)


def _of_run(case: Case, run: Run, place: Place, by_query: Tensor) -> Tensor:
    packed = by_query if case.feature("requests") else by_query.flatten(0, 1)
    own: Tensor = packed[place.query :][: run.requests * run.queries].unflatten(0, run[:2])
    return own


def _slices(length: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, length)) for first in range(0, length, step)]
