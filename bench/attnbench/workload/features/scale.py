"""A softmax scale other than 1/√head_dim."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.sweep import values
from attnbench.sweep.nodes import Node
from attnbench.workload.features.base import Feature, Probe

if TYPE_CHECKING:
    from attnbench.workload.case import Case
    from attnbench.workload.inputs import Inputs

# Below this the weights are nearly even, and above it nearly all on one key, whatever the scale.
TELLING_SPREAD = 2.0


class Scale(Feature):
    description = "What the scores are multiplied by. Default: 1/sqrt(head_dim)."
    schema = values.OPTIONAL_NUMBER_SCHEMA

    def read(self, node: Node, folder: Path) -> float | None:
        return values.optional_number(node)

    def is_idle(self, case: Case) -> bool:
        return math.isclose(case.softmax_scale, case.head_dim**-0.5, rel_tol=1e-9)

    def title(self, value: float) -> str:
        return f"scale {value:.3g}"

    def keywords(self, case: Case) -> Sequence[str]:
        return ("scale",)

    def draw(self, inputs: Inputs) -> None:
        inputs.extras["scale"] = inputs.case.softmax_scale

    def probes(self, case: Case) -> Sequence[Probe]:
        return [Probe("scores that show their scale", lambda inputs: inputs.spread(TELLING_SPREAD))]


FEATURES = [Scale("scale")]
