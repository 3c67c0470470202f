"""One more logit for each query head, which takes weight and has no value, as in gpt-oss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from attnbench.core import values
from attnbench.core.feature import Probe
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Block, Case, Inputs, Tensor


class Sinks(Feature):
    description = "One more logit for each query head, with no value. Default: false."
    passes = ("sinks",)
    schema = values.FLAG_SCHEMA
    reader = staticmethod(values.optional_flag)
    off = False
    learned = ("sinks",)

    def draw(self, inputs: Inputs) -> None:
        sinks = inputs.q.new_empty(inputs.case.heads).float()
        inputs.extras["sinks"] = sinks.normal_(generator=inputs.generator)

    def probes(self, case: Case) -> Sequence[Probe]:
        probes = [Probe("sinks that take half the weight", _raise_sinks)]
        if case.feature("softcap"):
            probes.append(Probe("sinks beyond the softcap", _pass_the_cap, large_scores=True))
        return probes

    def settle(self, inputs: Inputs) -> None:
        """Models keep them in the queries' dtype, and some peers take no other."""
        sinks = inputs.extras["sinks"]
        sinks.copy_(sinks.to(inputs.q.dtype))

    def extra_score(self, block: Block) -> Tensor:
        return block.learned["sinks"]


def _raise_sinks(inputs: Inputs) -> None:
    case = inputs.case
    inputs.spread(1.0)
    limits = case.kv_len, case.window, case.feature("top_k")
    inputs.extras["sinks"] += math.log(min(filter(None, limits))) + 1


def _pass_the_cap(inputs: Inputs) -> None:
    """Every score is at the cap, which a sink is not subject to."""
    cap = inputs.case.feature("softcap")
    _raise_sinks(inputs)
    inputs.lead(*inputs.reserve(0), 4 * cap)
    inputs.extras["sinks"] += cap
