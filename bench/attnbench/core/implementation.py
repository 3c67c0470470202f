"""How an `impl` name becomes something to call: what it needs installed, and what it supports."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, Literal

Algorithm = Literal["naive", "flash", "flash-v1"]
Call = Callable[[], Any]
Prepare = Callable[..., Call]
Ways = Callable[[Any], Sequence[str]]  # in which a peer can run a case: one at the least

WAY = "way"  # the knob of a peer that can run a case in several ways

# For a setting that lasts until the case is unloaded: made at each call, it would be host time.
until_unloaded = ExitStack()


@dataclass(frozen=True)
class Library:
    """What a peer needs besides torch."""

    module: str
    distributions: tuple[str, ...]  # that may provide it; the first is the usual one
    variables: tuple[tuple[str, str], ...] = ()  # set before it is imported, unless the user has


@dataclass(frozen=True, kw_only=True)
class Implementation:
    """Exactly one of `call` and `prepare` is set, as "module:function"."""

    call: str | None = None
    prepare: str | None = None
    layout: Literal["bhsd", "bshd"] = "bhsd"
    knobs: tuple[str, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    tolerance: float = 1.0
    # Features, by name. None leaves it to a `call`'s signature, and means none for a `prepare`.
    supports: tuple[str, ...] | None = None
    optional: bool = False
    bounded_scores: bool = False

    # Only built-in entries have the rest.
    algorithm: Algorithm | None = None  # whose memory traffic to model
    packed_call: str | None = None  # in place of `call`, for a packed batch
    # For a case with one of the features in `adapts`: a `prepare` that also gets `call` itself.
    adapter: Prepare | None = field(default=None, repr=False)
    adapts: tuple[str, ...] = field(default=(), repr=False)
    library: Library | None = None
    ways: Ways | None = field(default=None, repr=False)  # as a digest is made of the repr
    compiles: bool = False  # for many seconds at first use, into a cache on disk
    reads_unused_slots: bool = False  # of a paged cache, which its makers expect to be finite

    def checked_as(self, other: "Implementation") -> "Implementation":
        """With the other's concessions in the check."""
        return replace(self, tolerance=other.tolerance, bounded_scores=other.bounded_scores)

    def is_adapted(self, case: Any) -> bool:
        return any(map(case.feature, self.adapts))

    @property
    def target(self) -> str:
        return self.call or self.prepare or ""

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def subject_module(self) -> str:
        """The module whose code is measured."""
        return self.library.module if self.library else self.module


# Times an `Operator`'s own reference.
REFERENCE = Implementation(call="attnbench:Operator.reference")


def name_backend(call: Any, backend: str, *, dense_mask: bool = False) -> Call:
    call.attnbench_backend, call.attnbench_dense_mask = backend, dense_mask
    return call  # type: ignore[no-any-return]


def in_one_of(ways: Ways) -> Callable[[Prepare], Prepare]:
    """Gives a `prepare` function a way that suits the case, and reports it as the back end."""

    def decorate(prepare: Prepare) -> Prepare:
        @wraps(prepare)
        def checked(case: Any, *tensors: Any, way: str | None = None, **given: Any) -> Call:
            suited = ways(case)
            way = way or suited[0]
            if way not in suited:
                raise NotImplementedError(f"{WAY}: this case can run as {' or '.join(suited)}")
            return name_backend(prepare(case, *tensors, way=way, **given), way)

        return checked

    return decorate
