"""What the harness must know of an operator, to read, measure and report its cases."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from attnbench.core.axis import COMMON_AXES, Axis, Value
from attnbench.core.case import Case, Device, Settings
from attnbench.core.feature import Feature, Objection, Point
from attnbench.core.implementation import Algorithm, Implementation
from attnbench.core.results import Cost, Seen, Tiling

if TYPE_CHECKING:
    from attnbench.core.ruler import FindFunction, Ruler


@dataclass(frozen=True, kw_only=True)
class Definition:
    """A user's `Operator`, as it was read once. Every worker runs this very copy."""

    target: str  # module:Class
    axes: Settings  # with their defaults
    digest: str  # of the source of the class, and of the user's code that it calls
    pickled: bytes = field(compare=False, repr=False)


class Replay(NamedTuple):
    """What a captured call has in common with those that a table sums it with."""

    capture: str
    phase: str
    shape: str


class Spec(ABC):
    """Sweeps are read without torch, so only `ruler` and `warm_up` may import it."""

    case_type: type[Case]  # of every `case` below
    definition: Definition | None = None  # if it is a user's
    axes: Mapping[str, Axis]  # its own. Cases are listed with the last changing fastest
    required: Sequence[str] = ()
    aliases: Mapping[str, str] = {}
    stands_for: Mapping[str, str] = {}  # each is another way to give the axis beside it
    keywords: Sequence[str] = ()  # the axes that a `call` gets by name, unless they are None
    optional: Sequence[str] = ()  # of those: None is off, and a function that lacks one skips
    implementations: Mapping[str, Implementation]
    baselines: Sequence[str]  # of those; the first is preferred
    baseline_title: str
    torch_functions: Sequence[str] = ()  # of `torch.nn.functional`, which its peers call
    table_axes: Sequence[str] | None = None  # those in a table of tuned knobs; by default, all
    in_torch: Sequence[str] = ("naive", "reference")  # those that are torch's alone

    @property
    def features(self) -> Mapping[str, Feature]:
        return self.case_type.known_features

    def all_axes(self, folder: Path = Path()) -> dict[str, Axis]:
        """Files that the features name are looked for in `folder`."""
        features = {
            name: Axis(partial(feature.read, folder=folder), feature.schema, feature.description)
            for name, feature in self.features.items()
        }
        return {**COMMON_AXES, **self.axes, **features}

    def make_case(
        self, point: Point, device: Device, impl: str, knobs: Mapping[str, Value]
    ) -> Case:
        """`point` holds a value for some of the axes; the others take their defaults."""
        case = self.case_type(
            impl=impl,
            device=device,
            pass_=point.get("pass", "forward"),
            dtype=point.get("dtype", "bf16" if device == "cuda" else "fp32"),
            knobs=tuple(sorted((name, on) for name, on in knobs.items() if on is not None)),
            features=tuple(sorted((name, point[name]) for name in point.keys() & self.features)),
            **self.resolve(point),
        )
        on = tuple(pair for pair in case.features if not self.features[pair[0]].is_idle(case))
        return case if on == case.features else replace(case, features=on)

    @abstractmethod
    def resolve(self, point: Point) -> Point:
        """The other fields of the point's case."""

    def in_step(self, point: Point) -> Point:
        """Its own axes, from those of a step of a model in which it is one kind of layer."""
        return point

    def objection(self, case: Any) -> Objection | None:
        for feature in case.active_features:
            if why := feature.objection(case):  # FP8 may be on by `dtype` alone
                return Objection(feature.name if case.feature(feature.name) else "dtype", why)
        return None

    def replay(self, case: Any) -> Replay | None:
        return None

    def needs_counting(self, case: Any) -> bool:
        """Whether its work depends on a user's code, so that a worker must give `seen`."""
        return False

    def flops(self, case: Any, seen: Seen | None = None) -> int:
        return seen.flops if seen else 0

    def least_bytes(self, case: Any, seen: Seen | None = None) -> int:
        return seen.bytes if seen else 0

    def model_cost(
        self, case: Any, algorithm: Algorithm | None, tiles: Sequence[Tiling] = ()
    ) -> Cost | None:
        return None

    @abstractmethod
    def ruler(self, case: Any, entry: Implementation, find_function: FindFunction) -> Ruler: ...

    def warm_up(self, device: Device) -> None:  # noqa: B027
        """Does in a new worker what torch does once, lest it be taken for a kernel's doing."""
