"""A softmax scale other than 1/√head_dim."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from attnbench.core import values
from attnbench.core.feature import Probe
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Case, Inputs

# Below this the weights are nearly even, and above it nearly all on one key, whatever the scale.
TELLING_SPREAD = 2.0


class Scale(Feature):
    description = "What the scores are multiplied by. Default: 1/sqrt(head_dim)."
    passes = ("scale",)
    schema = values.OPTIONAL_NUMBER_SCHEMA
    reader = staticmethod(values.optional_number)

    def is_idle(self, case: Case) -> bool:
        return math.isclose(case.softmax_scale, case.head_dim**-0.5, rel_tol=1e-9)

    def title(self, value: float) -> str:
        return f"scale {value:.3g}"

    def draw(self, inputs: Inputs) -> None:
        inputs.extras["scale"] = inputs.case.softmax_scale

    def probes(self, case: Case) -> Sequence[Probe]:
        return [Probe("scores that show their scale", lambda inputs: inputs.spread(TELLING_SPREAD))]
