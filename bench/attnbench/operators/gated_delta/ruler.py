"""The gated delta rule in a worker, where it is checked in parts that there is room for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from attnbench.core.lengths import Run, places_of_runs
from attnbench.core.mismatch import wrong_form
from attnbench.core.operator import Inputs, Operator, Part
from attnbench.core.ruler import Tensors
from attnbench.operators.gated_delta.case import Case
from attnbench.operators.gated_delta.inputs import HARD_INPUTS, draw
from attnbench.operators.gated_delta.reference import CHUNK, gated_delta_rule
from attnbench.operators.plain.ruler import Draw, PlainRuler

VALUES_AT_ONCE = 2**25  # of v. With gradients, float64 takes some 250 bytes for each
SHAPED_LIKE = {"output": "v", "final_state": "initial_state"}


class DeltaRule(Operator):
    outputs = ("output", "final_state")
    ill_conditioned = ("repeated keys",)
    inputs, reference = staticmethod(draw), staticmethod(gated_delta_rule)

    def hard_inputs(self, case: Case) -> Mapping[str, Callable[[Inputs], None]]:
        return HARD_INPUTS

    def dimensions(self, case: Case, name: str) -> Sequence[str]:
        if name.endswith("state"):
            return "request", "head", "row", "column"
        return "batch", "token", "head", "column"

    def parts(self, case: Case, inputs: Inputs, every_value: bool) -> Iterator[Part]:
        """Each key head of a request becomes a request of its own. So heads are judged apart, and
        those that remember much cannot hide the faults of those that remember little."""
        width = case.heads // case.key_heads * max(case.head_dim, case.head_dim_v)
        for run, place in places_of_runs(case.runs):
            streams = torch.arange(run.requests * case.key_heads, device=case.device)
            for own in streams.split(max(VALUES_AT_ONCE // (max(run.queries, CHUNK) * width), 1)):
                cut = partial(_cut, case, inputs, run, place.request, place.query, own)
                names = inputs.keys() - {"cu_seqlens"}
                yield Part({name: cut(name, inputs[name]) for name in names}, cut)


class DeltaRuler(PlainRuler):
    def upstream(self, inputs: Draw, outputs: Tensors) -> Tensors:
        """The final state's gradient is as large as later outputs would make it. The rounding of a
        larger one would drown the gradient of `g` where a request's last token forgets all."""
        size = inputs.arguments["q"].shape[-1] ** -0.5
        drawn = super().upstream(inputs, outputs)
        return {name: x * size if name == "final_state" else x for name, x in drawn.items()}


def _cut(
    case: Case,
    inputs: Inputs,
    run: Run,
    first_request: int,
    first_token: int,
    streams: Tensor,
    name: str,
    whole: Tensor,
) -> Tensor:
    if failure := wrong_form(name, whole, shape=inputs[SHAPED_LIKE.get(name, name)].shape):
        raise failure
    request, key_head = streams // case.key_heads, streams % case.key_heads
    if name.endswith("state"):
        by_head: Tensor = whole.unflatten(1, (case.key_heads, -1))
        return by_head[first_request + request, key_head]
    own = whole.flatten(0, 1).narrow(0, first_token, run.requests * run.queries)
    by_head = own.unflatten(1, (case.key_heads, -1)).unflatten(0, (run.requests, -1))
    return by_head[request, :, key_head]
