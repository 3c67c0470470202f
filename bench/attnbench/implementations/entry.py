"""How an `impl` name becomes something to call: what it needs installed, and what it supports."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Algorithm = Literal["naive", "flash", "flash-v1"]
Call = Callable[[], Any]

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
    library: Library | None = None
    compiles: bool = False  # for many seconds at first use, into a cache on disk
    reads_unused_slots: bool = False  # of a paged cache, which its makers expect to be finite

    def checked_as(self, other: "Implementation") -> "Implementation":
        """With the other's concessions in the check."""
        return replace(self, tolerance=other.tolerance, bounded_scores=other.bounded_scores)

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


def name_backend(call: Any, backend: str) -> Call:
    call.attnbench_backend = backend
    return call  # type: ignore[no-any-return]
