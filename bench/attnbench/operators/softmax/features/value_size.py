"""V with a size of its own, as in DeepSeek, which decodes with V as part of K (MLA)."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from attnbench.core import values
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Arguments, Case, Inputs, Sizes


class HeadDimV(Feature):
    """Everything that sizes V asks `Case.value_dim`."""

    description = "The size of V and of the output. Default: head_dim."

    def is_idle(self, case: Case) -> bool:
        return case.value_dim == case.head_dim

    def title(self, value: int) -> str:
        return f"V {value}"


class Latent(Feature):
    description = "V is the first head_dim_v columns of K, as in MLA decoding. Default: false."
    schema = values.FLAG_SCHEMA
    reader = staticmethod(values.optional_flag)
    off = False

    def objection(self, case: Case) -> str | None:
        if case.value_dim > case.head_dim:
            return f"a latent V is part of K, so head_dim_v must be at most {case.head_dim}"
        return None

    def resize(self, case: Case, sizes: Sizes) -> Sizes:
        return replace(sizes, v=0)

    def draw(self, inputs: Inputs) -> None:
        inputs.v = None

    def link(self, arguments: Arguments, case: Case) -> None:
        arguments["v"] = arguments["k"][..., : case.value_dim]
