"""What a feature may define. Every method has a default that leaves the case as it is.

Sweeps are read without torch, so a feature imports it only within the methods that get tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from attnbench.sweep.nodes import Mistake, Node

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench.workload.case import Case
    from attnbench.workload.counts import Sizes
    from attnbench.workload.inputs import Inputs
    from attnbench.workload.layouts import Arguments, Layout
    from attnbench.workload.reference import Block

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
    shape: Callable[[Inputs], None]
    large_scores: bool = False
    every_value: bool = False  # the mistake may show in one row alone


class Feature:
    description: ClassVar[str] = ""
    schema: ClassVar[Mapping[str, Any]] = {}
    off: ClassVar[bool | None] = None  # as `--json` and `Case` give it
    # False if it only chooses values or other axes, so that every implementation can run it.
    needs_support: ClassVar[bool] = True
    synonyms: ClassVar[tuple[str, ...]] = ()  # in an entry's `supports`
    packs_requests: ClassVar[bool] = False  # q is then (tokens, heads, d)
    learned: ClassVar[tuple[str, ...]] = ()  # its tensors of shape (heads,) that get a gradient

    def __init__(self, name: str) -> None:
        self.name = name

    # --- In a sweep

    def read(self, node: Node, folder: Path) -> Any:
        """The value, or None for off. `folder` is the sweep's own."""
        raise NotImplementedError

    def stands_for(self, value: Any) -> Sequence[str]:
        """The axes that a sweep need not give when it gives this value."""
        return ()

    def expand(self, point: Point) -> Sequence[Point]:
        """For each case that the point becomes, the axes that this feature sets."""
        return [{}]

    def defaults(self, point: Point) -> Point:
        """Axes that it sets unless the sweep gives them. `point` is one that `expand` made."""
        return {}

    def is_idle(self, case: Case) -> bool:
        """Whether its value changes nothing, so that the case is the same as without it."""
        return False

    def objection(self, case: Case) -> str | None:
        return None

    def is_on(self, case: Case) -> bool:
        return case.feature(self.name) is not None

    # --- In ids and headings

    def spell(self, value: Any) -> str:
        return f"{value:.10g}" if isinstance(value, float) else str(value)

    def token(self, value: Any) -> str:
        return self.name if value is True else f"{self.name}={self.spell(value)}"

    def title(self, value: Any) -> str:
        return self.token(value).replace("=", " ", 1)

    # --- Its cost

    def narrow(self, case: Case, position: int, keys: range) -> range:
        """Of these keys, those that the query at this position still sees."""
        return keys

    def resize(self, case: Case, sizes: Sizes) -> Sizes:
        return sizes

    # --- Its tensors

    def keywords(self, case: Case) -> Sequence[str]:
        """What the function under test gets for it. `draw` or `place` supplies them."""
        return ()

    def draw(self, inputs: Inputs) -> None:
        """Adds its own values to `inputs.extras`, which the function gets as keywords."""

    def timed_probe(self, case: Case) -> Probe | None:
        """Shapes the inputs that are timed."""
        return None

    def probes(self, case: Case) -> Sequence[Probe]:
        """Inputs on which a kernel that ignores this feature is wrong, if N(0,1) might not do."""
        return ()

    def settle(self, inputs: Inputs) -> None:
        """The last change to the values, after a probe has shaped them."""

    def place(self, arguments: Arguments, inputs: Inputs, layout: Layout) -> None:
        """Changes the tensors into the form in which the function gets them."""

    def link(self, arguments: Arguments, case: Case) -> None:
        """Adds views of other arguments, which a copy of the arguments would lose."""

    # --- Its part in the reference

    def load(self, name: str, stored: Tensor, inputs: Inputs) -> Tensor:
        """What the stored values of q, k or v stand for."""
        return stored

    def change_scores(self, scores: Tensor, block: Block) -> Tensor:
        return scores

    def visible(self, block: Block) -> Tensor | None:
        return None

    def extra_score(self, block: Block) -> Tensor | None:
        """One more column for the softmax, with no value."""
        return None

    def change_weights(self, weights: Tensor, block: Block) -> Tensor:
        """How plain attention in the case's own precision would round them."""
        return weights


_found: ContextVar[list[Path]] = ContextVar("found")


@contextmanager
def noting_files() -> Iterator[list[Path]]:
    """Gives a list, which gains each file that `find_file` finds meanwhile."""
    token = _found.set([])
    try:
        yield _found.get()
    finally:
        _found.reset(token)


def find_file(node: Node, name: str, folder: Path, *, in_a_folder: str = "") -> Path:
    """`in_a_folder` is the file that is meant if the name is a folder's."""
    for place in (folder / name, Path(name)):
        try:
            if (path := place.expanduser().absolute()).exists():
                path = path / in_a_folder if path.is_dir() else path
                _found.get([]).append(path)
                return path
        except (OSError, RuntimeError):  # too long for a path, or no such user
            break
    raise Mistake(node.line, f"no file {name!r}, beside the sweep or in the current folder")
