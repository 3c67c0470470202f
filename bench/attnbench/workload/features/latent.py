"""V is the first columns of K, as when DeepSeek decodes from its latent cache (MLA)."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.sweep import values
from attnbench.sweep.nodes import Node
from attnbench.workload.features.base import Feature

if TYPE_CHECKING:
    from attnbench.workload.case import Case
    from attnbench.workload.counts import Sizes
    from attnbench.workload.inputs import Inputs
    from attnbench.workload.layouts import Arguments


class Latent(Feature):
    description = "V is the first head_dim_v columns of K, as in MLA decoding. Default: false."
    schema = values.FLAG_SCHEMA
    off = False

    def read(self, node: Node, folder: Path) -> bool | None:
        return values.optional_flag(node)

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


FEATURES = [Latent("latent")]
