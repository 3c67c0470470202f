"""The `indices` of a case with `top_k`: each query's keys, and then -1 in the slots left over."""

import torch
from torch import Tensor

from attnbench.core.lengths import Run
from attnbench.operators.softmax.features.top_k import REPLACED_SHARE
from attnbench.operators.softmax.inputs import Inputs

UNUSED = -1
PRIME = 2**31 - 1  # so a walk in steps of it meets every key of a request once
LEAD_NATS = 16


def draw_drifting(inputs: Inputs) -> Tensor:
    """As in a trained model, neighbours share most keys, and all see the first key and their own.

    Slot j holds a key whose position is j modulo top_k, which keeps a query's keys distinct. From
    one query to the next, a slot either keeps its key or draws another.
    """
    top_k, device = inputs.case.feature("top_k"), inputs.q.device
    slots = torch.randperm(top_k, generator=inputs.generator, device=device).int()
    chosen = torch.cat([_drift(inputs, run, slots).flatten(0, 1) for run in inputs.case.runs])
    return chosen.gather(1, (chosen == UNUSED).argsort(dim=1, stable=True))


def scatter(inputs: Inputs) -> None:
    """Unrelated keys for each query, which breaks every habit of the usual draw."""
    indices = inputs.extras["indices"]
    steps = torch.arange(indices.shape[1], device=indices.device)
    for run, own in zip(inputs.case.runs, inputs.by_run(indices, "queries"), strict=True):
        _, first, stop = _bounds(inputs, run)
        start = _uniform(inputs, run.requests, run.queries, 1).mul(run.keys).long()
        walk = first + (start + steps * PRIME) % (stop - first).clamp_min(1)
        own.copy_(walk.where(steps < stop - first, UNUSED))


def mark_ends(inputs: Inputs) -> None:
    """Among thousands of keys, one too many or too few hardly shows, unless its score is high."""
    scatter(inputs)  # or the first key and the query's own would always be chosen
    inputs.spread(1)
    queries, keys = inputs.reserve(0)
    for own_queries, own_keys, indices in zip(
        inputs.by_run(queries, "queries"),
        inputs.by_run(keys, "keys"),
        inputs.by_run(inputs.extras["indices"], "queries"),
        strict=True,
    ):
        chosen = indices[:, -1, indices[0, -1] != UNUSED].long()
        leads = torch.ones(own_keys.shape[:2], dtype=torch.bool, device=keys.device)
        leads.scatter_(1, chosen[:, 1:-1], False)
        inputs.lead(own_queries[:, -1], own_keys, LEAD_NATS)
        own_keys.mul_(leads[..., None])


def _drift(inputs: Inputs, run: Run, slots: Tensor) -> Tensor:
    top_k, shape = len(slots), (run.requests, run.queries, len(slots))
    position, first, stop = _bounds(inputs, run)
    lowest = first + (slots - first) % top_k
    choices = ((stop - lowest - 1) // top_k + 1).clamp_min(1)
    drawn = lowest + top_k * _uniform(inputs, *shape).mul_(choices).int()
    rows = torch.arange(run.queries, dtype=torch.int32, device=slots.device)[:, None]
    drawn_at = (rows * (_uniform(inputs, *shape) < REPLACED_SHARE)).cummax(1).values
    held = drawn.gather(1, drawn_at.long())
    held = lowest + (held - lowest) % (top_k * choices)  # in case that the window has left it
    held = held.where(lowest != first, first)
    if inputs.case.causal:
        held = held.where(slots != position % top_k, position)
    return held.where(lowest < stop, UNUSED)


def _bounds(inputs: Inputs, run: Run) -> tuple[Tensor, Tensor, Tensor]:
    """Columns of each query's position, and of where the keys that it may see start and stop."""
    far = run.keys + run.queries
    before, after = (far if reach is None else min(reach, far) for reach in inputs.case.reach)
    position = torch.arange(run.keys - run.queries, run.keys, device=inputs.q.device).int()[:, None]
    return position, (position - before).clamp_min(0), (position + after + 1).clamp(0, run.keys)


def _uniform(inputs: Inputs, *shape: int) -> Tensor:
    device = inputs.q.device
    return torch.rand(shape, generator=inputs.generator, dtype=torch.float32, device=device)
