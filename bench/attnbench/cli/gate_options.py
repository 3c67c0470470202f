"""Options that `gate` and `bisect` share."""

from collections.abc import Callable
from typing import Annotated

import typer

from attnbench.core.errors import UsageError
from attnbench.core.nodes import Mistake, Node, Scalar
from attnbench.core.values import duration, percentage

DEFAULT_BUDGET = 600.0


def _as_in_a_sweep(option: str, reader: Callable[[Node], float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            return reader(Scalar(0, text.strip()))
        except Mistake as mistake:
            raise UsageError(f"{option}: {mistake}") from None

    return parse


Threshold = Annotated[
    float | None,
    typer.Option(
        metavar="P%",
        parser=_as_in_a_sweep("--threshold", percentage),
        help="Replaces every sweep's threshold.",
    ),
]
Budget = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        parser=_as_in_a_sweep("--budget", duration),
        help=f"When to stop measuring doubtful cases. Default: {DEFAULT_BUDGET:g}.",
    ),
]
