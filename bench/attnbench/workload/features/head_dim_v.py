"""V and the output have another size than Q and K, as in DeepSeek."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.sweep import values
from attnbench.sweep.nodes import Node
from attnbench.workload.features.base import Feature

if TYPE_CHECKING:
    from attnbench.workload.case import Case


class HeadDimV(Feature):
    """Everything that sizes V asks `Case.value_dim`."""

    description = "The size of V and of the output. Default: head_dim."
    schema = values.OPTIONAL_COUNT_SCHEMA

    def read(self, node: Node, folder: Path) -> int | None:
        return values.optional_count(node)

    def is_idle(self, case: Case) -> bool:
        return case.value_dim == case.head_dim

    def title(self, value: int) -> str:
        return f"V {value}"


FEATURES = [HeadDimV("head_dim_v")]
