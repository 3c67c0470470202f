"""Results as series: machines hold tracks, and a track holds one case's result at each commit."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from attnbench.core.case import Case
from attnbench.core.metrics import METRICS
from attnbench.core.results import BytesSource, Ceilings, Measurement
from attnbench.core.steps import Share
from attnbench.project.git import Commit
from attnbench.sweep.model import Sweep
from attnbench.verdict.jumps import Floats as Floats
from attnbench.verdict.unpaired import Figure

Better = Literal["lower", "higher"] | None  # None when the unit does not tell
Cause = Literal["code", "environment"]
# All but the commit that a result depends on, such as (("torch", "2.11"), ("timer", "cupti")).
Setup = tuple[tuple[str, str], ...]
CAPTURED_INPUTS = "captured inputs"  # in a `Setup`, their digest
KernelSeconds = tuple[float | None, ...]  # in the order of `Facts.kernels`; empty if none was timed

# The columns of `Run.numbers` and `Track.numbers`, which hold NaN where there is no figure.
# `value` is the median in the benchmark's unit, and `low` and `high` are the quartiles.
# `near`, `under` and `over` are the margins of a case's time. Each other metric has its own name.
_OTHERS = tuple(name for name in METRICS if name != "time")
COLUMNS = ("value", "low", "high", "near", "under", "over", *_OTHERS)
METRIC_OF = {"value" if name == "time" else name: metric for name, metric in METRICS.items()}


def setup_difference(old: Setup, new: Setup) -> str:
    before, after = dict(old), dict(new)
    return ", ".join(
        f"{name} {before.get(name, 'none')} → {after.get(name, 'none')}"
        for name in before | after
        if before.get(name) != after.get(name)
    )


class Benchmark(NamedTuple):
    """What is measured: a case of a sweep, or any benchmark of a plain asv project."""

    name: str
    id: str
    case: Case | None = None
    unit: str = "seconds"
    better: Better = "lower"


@dataclass(frozen=True, kw_only=True)
class Facts(Measurement):
    """The parts of a result that seldom change between commits, so that results share them."""

    setup: Setup
    disturbances: tuple[str, ...] = ()  # throttling, other processes on the card, a quick run
    is_held_down: bool = False  # the clocks were so low that the time says little
    flops: int | None = None
    bytes: int | None = None
    bytes_source: BytesSource | None = None
    estimated_bytes: int | None = None  # what `bytes` would be without counters
    l2_bytes: int | None = None
    is_modelled: bool = False  # `estimated_bytes` is more than inputs plus outputs
    is_peer: bool = False  # no commit under test changes its code
    shares: tuple[Share, ...] = ()


T = TypeVar("T", Benchmark, Facts)


@lru_cache(maxsize=1 << 15)
def shared(value: T) -> T:
    """One object for equal values, which most of a long history's are."""
    return value


@dataclass(frozen=True, kw_only=True)
class Run:
    """One commit's results in one environment. The last four fields run in parallel."""

    machine: str
    environment: str
    started: float
    commit: Commit
    commit_url: str | None
    ceilings: dict[str, Ceilings]
    gpu: str | None = None
    lacks_shards: bool = False
    is_unfinished: bool = False
    benchmarks: list[Benchmark]
    facts: list[Facts]
    numbers: Floats
    kernel_seconds: list[KernelSeconds]


@dataclass(frozen=True, kw_only=True)
class Track:
    """Oldest first. A commit appears twice where it was measured on both sides of an upgrade."""

    benchmark: Benchmark
    commits: NDArray[np.int64]  # indices into `Machine.commits`
    runs: NDArray[np.int64]  # indices into `Machine.ceilings`
    facts: list[Facts]
    numbers: Floats
    kernel_seconds: list[KernelSeconds]
    is_peer: bool
    is_current: bool  # False once it has left its sweep
    sweep: Sweep | None = None  # as it is today

    def column(self, name: str) -> Floats:
        return self.numbers[:, COLUMNS.index(name)]

    @property
    def times(self) -> Figure:
        """As each measurement gave them, with nothing that the history adds."""
        return Figure(*map(self.column, ("value", "near", "under", "over")))


@dataclass(frozen=True, kw_only=True)
class Revision:
    """A measured commit, and its place among the others."""

    commit: Commit
    url: str | None
    on_branch: bool  # those that are not come last, and are no part of any series
    unmeasured_before: int | None  # commits since the previous revision; None if not known


@dataclass(frozen=True, kw_only=True)
class Machine:
    name: str
    commits: list[Revision]
    tracks: list[Track]
    ceilings: list[dict[str, Ceilings]]  # of each run, by device
    gpu: str | None = None
    gap: str  # why the latest commit lacks results that it should have, if it does

    @cached_property
    def on_branch(self) -> int:
        """How many of the commits are on the branch. They come first."""
        return sum(revision.on_branch for revision in self.commits)

    def commits_between(self, base: int, end: int) -> int | None:
        """How many lie in base..end, measured or not. None if that is not known."""
        gaps = [revision.unmeasured_before for revision in self.commits[base + 1 : end + 1]]
        return None if None in gaps else len(gaps) + sum(filter(None, gaps))
