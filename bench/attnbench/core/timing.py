"""The state of the card that a case is timed in. Each has a series of its own."""

from pathlib import Path

from attnbench.core import values
from attnbench.core.case import SUSTAINED, WARM
from attnbench.core.feature import Feature
from attnbench.core.nodes import Node

_MODES = {"cold": None, WARM: WARM, SUSTAINED: SUSTAINED}


class Timing(Feature):
    description = "cold (default), warm (L2 is not flushed) or sustained (at the power cap)."
    schema = {"enum": [*_MODES, None]}  # noqa: RUF012
    needs_support = False

    def read(self, node: Node, folder: Path) -> str | None:
        return None if values.is_off(node) else values.choice("timing", _MODES)(node)

    def title(self, value: str) -> str:
        return value
