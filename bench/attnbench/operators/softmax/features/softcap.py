"""Scores become c·tanh(score / c), after scaling, as in Gemma 2."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from attnbench.core import values
from attnbench.core.feature import Probe
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Block, Case, Inputs, Tensor


class Softcap(Feature):
    description = "c: scores become c * tanh(score / c), after scaling."
    passes = ("softcap",)
    schema = values.OPTIONAL_NUMBER_SCHEMA
    reader = staticmethod(values.optional_number)

    def draw(self, inputs: Inputs) -> None:
        inputs.extras["softcap"] = inputs.case.feature(self.name)

    def probes(self, case: Case) -> Sequence[Probe]:
        cap = case.feature(self.name)
        return [
            Probe("scores near the softcap", lambda x: x.spread(cap / 4), large_scores=True),
            Probe("scores beyond the softcap", partial(_saturate, cap=cap), large_scores=True),
            Probe("scores far beyond the softcap", partial(_overflow, cap=cap), large_scores=True),
        ]

    def change_scores(self, scores: Tensor, block: Block) -> Tensor:
        cap: float = block.case.feature(self.name)
        return cap * (scores / cap).tanh()


def _saturate(inputs: Inputs, cap: float) -> None:
    """Capped, all keys weigh the same. Uncapped, every other key takes all the weight."""
    queries, keys = inputs.reserve(0)
    inputs.lead(queries, keys[::2], 12 * cap + 8)
    keys[1::2] = keys[0] / 2


def _overflow(inputs: Inputs, cap: float) -> None:
    """On both sides of 0, and past where exp(score / cap) overflows fp32."""
    queries, keys = inputs.reserve(0)
    inputs.lead(queries, keys, 100 * cap)
    keys[1::2] *= -1
