"""An axis that is off by default. Each method's default leaves the case as it is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from attnbench.core import values
from attnbench.core.nodes import Node

Point = Mapping[str, Any]  # values by axis, as a sweep gives them


class Objection(Exception):
    """Why a point of a matrix is no case. `axis` is the one to blame."""

    def __init__(self, axis: str, why: str) -> None:
        super().__init__(why)
        self.axis = axis


@dataclass(frozen=True)
class Probe:
    """Inputs on which some mistake shows. `shape` changes N(0,1) inputs in place."""

    name: str  # follows "on inputs with"
    shape: Callable[[Any], object]
    large_scores: bool = False
    every_value: bool = False  # the mistake may show in one row alone
    advice: str = ""  # follows the reason of a failure


class Feature:
    description: ClassVar[str] = ""
    schema: ClassVar[Mapping[str, Any]] = values.OPTIONAL_COUNT_SCHEMA
    reader: Callable[[Node], Any] = staticmethod(values.optional_count)
    off: ClassVar[bool | None] = None  # as `--json` and `Case` give it
    # False if it only chooses values or other axes, so that every implementation can run it.
    needs_support: ClassVar[bool] = True
    synonyms: ClassVar[tuple[str, ...]] = ()  # in an entry's `supports`
    passes: ClassVar[tuple[str, ...]] = ()  # its `keywords`, if every case has the same
    packs_requests: ClassVar[bool] = False  # its tensors then have no axis for the batch

    def __init__(self, name: str) -> None:
        self.name = name

    # --- In a sweep

    def read(self, node: Node, folder: Path) -> Any:
        """The value, or None for off. `folder` is the sweep's own."""
        return self.reader(node)

    def file_named(self, text: str) -> str:
        """The file that a value, as it is typed, may name."""
        return ""

    def stands_for(self, value: Any) -> Sequence[str]:
        """The axes that a sweep need not give when it gives this value."""
        return ()

    def expand(self, point: Point) -> Sequence[Point]:
        """For each case that the point becomes, the axes that this feature sets."""
        return [{}]

    def defaults(self, point: Point) -> Point:
        """Axes that it sets unless the sweep gives them. `point` is one that `expand` made."""
        return {}

    def is_idle(self, case: Any) -> bool:
        """Whether its value changes nothing, so that the case is the same as without it."""
        return False

    def objection(self, case: Any) -> str | None:
        return None

    def is_on(self, case: Any) -> bool:
        return case.feature(self.name) is not None

    # --- In ids and headings

    def spell(self, value: Any) -> str:
        return f"{value:.10g}" if isinstance(value, float) else str(value)

    def token(self, value: Any) -> str:
        return self.name if value is True else f"{self.name}={self.spell(value)}"

    def title(self, value: Any) -> str:
        return self.token(value).replace("=", " ", 1)

    # --- In the call

    def keywords(self, case: Any) -> Sequence[str]:
        """What the function under test gets for it."""
        return self.passes
