"""What measuring gives. These are stored: add fields with defaults, and rename none."""

from dataclasses import dataclass, field, replace
from statistics import median
from typing import ClassVar, Literal

from attnbench.core.case import Case
from attnbench.core.steps import Share

Status = Literal["ok", "skipped", "oom", "wrong", "error", "timeout"]
# Times from the "interpreter" are meaningless: never compare, gate or plot them as speed.
Timer = Literal["cupti", "events", "loop", "wall", "interpreter"]
BytesSource = Literal["counters", "model", "minimum"]

MOST_OVER_A_CEILING = 2  # a kernel may beat the library, and a busy machine may lower a ceiling

FAULTS: frozenset[Status] = frozenset({"wrong", "error", "timeout"})


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """The worst of the wrong values. For a wrong shape or dtype, it has those instead."""

    tensor: str
    inputs: str = "random values"  # which kind
    index: tuple[int, ...] | None = None  # in the tensor as the function returned it
    count: int | None = None  # of wrong values, among those that were compared
    expected: float | str | None = None  # NaN and the infinities are spelt out
    got: float | str | None = None


class CaseFailed(Exception):
    def __init__(self, status: Status, reason: str, mismatch: Mismatch | None = None) -> None:
        super().__init__(status, reason, mismatch)
        self.status: Status = status
        self.reason, self.mismatch = reason, mismatch

    @property
    def measurement(self) -> "Measurement":
        return Measurement(status=self.status, reason=self.reason, mismatch=self.mismatch)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """A device kernel that a call launched, with as much as is known of it."""

    name: str
    registers: int | None = None
    spills: int | None = None  # 32-bit words of local memory a thread
    shared_bytes: int | None = None
    autotuned: str | None = None  # the configuration that @triton.autotune chose
    launches: int | None = None  # in one call
    seconds: float | None = None  # of those launches together, while no earlier kernel ran

    @property
    def untimed(self) -> "Kernel":
        """What stays the same from one measurement to the next."""
        return replace(self, seconds=None)


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """How one launch cut its work, as the kernel itself reports it."""

    sums: str  # what it computes: "o", or some of "qkv" for their gradients
    resident: Literal["queries", "keys"]
    block_m: int  # resident rows
    block_n: int  # rows that stream past them
    packs_heads: bool = False  # a group's query heads share a tile
    tuned: tuple[tuple[str, int], ...] = ()  # the knobs that it took from its table
    heads: int | None = None  # in a tile. If unknown, `packs_heads` means all of a group


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The state of the card while it was timed: the worst of each reading."""

    sm_mhz: int | None = None
    max_sm_mhz: int | None = None
    memory_mhz: int | None = None
    throttled: tuple[str, ...] = ()  # why the clocks were held down, if they were
    other_processes: int = 0
    # Whether any one reading was throttled to too low a clock. None in older results.
    held_down: bool | None = None
    # What the driver would not tell: "throttling", "processes". Their fields then say nothing.
    unknown: tuple[str, ...] = ()

    def worst(self, other: "Conditions") -> "Conditions":
        def lowest(*readings: int | None) -> int | None:
            return min((reading for reading in readings if reading is not None), default=None)

        judged = [each.held_down for each in (self, other) if each.held_down is not None]
        # The clock that throttling caused matters more than that of an idle moment.
        slowest = [each for each in (self, other) if each.held_down] or [self, other]
        return Conditions(
            sm_mhz=lowest(*(each.sm_mhz for each in slowest)),
            max_sm_mhz=lowest(self.max_sm_mhz, other.max_sm_mhz),
            memory_mhz=lowest(self.memory_mhz, other.memory_mhz),
            throttled=tuple(sorted({*self.throttled, *other.throttled})),
            other_processes=max(self.other_processes, other.other_processes),
            held_down=max(judged, default=None),
            unknown=tuple(sorted({*self.unknown, *other.unknown})),
        )


@dataclass(frozen=True)
class Seen:
    """What only a worker can count, as it takes a user's code: a mask, or an operator."""

    pairs: int = 0  # of a query and a key that the masks let through, over all query heads
    keys: int = 0  # that some query sees, over all KV heads
    flops: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Errors:
    """Against float64, over the sample. Of the gradients, if the pass is backward alone."""

    max: float
    rms: float
    naive_rms: float
    has_rounding: bool = False  # that of the inputs, which were made from wider values


@dataclass(frozen=True)
class Cost:
    hbm_bytes: int
    requested_bytes: int
    executed_flops: int  # of matrix products, with masked and recomputed ones

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.hbm_bytes + other.hbm_bytes,
            self.requested_bytes + other.requested_bytes,
            self.executed_flops + other.executed_flops,
        )


@dataclass(frozen=True, kw_only=True)
class Round:
    """One short burst of timed calls, in seconds."""

    samples: tuple[float, ...]
    conditions: Conditions = Conditions()


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """What a worker finds. Unless `status` is "ok" it holds a reason and no figures."""

    status: Status
    reason: str | None = None
    mismatch: Mismatch | None = None
    timer: Timer | None = None
    samples: tuple[float, ...] = ()
    host_seconds: float | None = None
    peak_bytes: int | None = None  # beyond the inputs; the outputs count
    backend: str | None = None  # a library's back end, our kernel's path, or a peer's way
    dense_mask: bool = False  # it had to be given one, so it skipped no masked score
    kernels: tuple[Kernel, ...] = ()
    conditions: Conditions = Conditions()
    tiles: tuple[Tiling, ...] = ()
    library: str | None = None  # a peer's, with its version
    tolerance: float = 1.0
    bounded_scores: bool = False
    prepared_early: bool = False  # its own `prepare` must see the values, so work can hide there
    repeatable: bool | None = None  # whether the same call gave the same bits
    error_has_rounding: bool = False  # of FP8 inputs; older results left it out
    figures: dict[str, float] = field(default_factory=dict, hash=False)  # from the metrics
    seen: Seen | None = None

    @property
    def concessions(self) -> tuple[str, ...]:
        """What it was let off in the check. They stand wherever its time does."""
        raised = (f"tolerance ×{self.tolerance:g}",) if self.tolerance > 1 else ()
        others = {
            "bounded scores": self.bounded_scores,
            "prepare reads the values": self.prepared_early,
        }
        return (*raised, *(name for name, is_given in others.items() if is_given))

    @property
    def way(self) -> tuple[str | None, ...]:
        """A peer runs the same code, under the same clock, for as long as this stays the same."""
        return self.library, self.backend, self.timer

    @property
    def seconds(self) -> float | None:
        return median(self.samples) if self.samples else None


@dataclass(frozen=True, kw_only=True)
class Result(Measurement):
    """With its case and the work that it stands for. Records and saved runs hold every field."""

    __pydantic_config__: ClassVar = {"allow_inf_nan": False}

    sweep: str
    case: Case
    flops: int
    bytes: int
    bytes_source: BytesSource
    card: int | None = None
    command: str | None = None  # that measures it again
    layers: int | None = None  # of its model, that the case stands for
    shares: tuple[Share, ...] = ()

    @property
    def speed(self) -> float | None:
        """Calls a second, if it has a time that means something."""
        return 1 / self.seconds if self.seconds and self.timer != "interpreter" else None

    @property
    def bytes_per_second(self) -> float | None:
        return self._rate(self.bytes)

    @property
    def flops_per_second(self) -> float | None:
        return self._rate(self.flops)

    def _rate(self, work: int) -> float | None:
        return work / self.seconds if work and self.seconds and self.speed else None


@dataclass(frozen=True, kw_only=True)
class Ceilings:
    """What this device delivered on a large copy, and on a large matrix product by dtype."""

    bytes_per_second: float
    flops_per_second: dict[str, float] = field(default_factory=dict)

    def rule_out(self, flops_per_second: float | None, dtype: str, tolerance: float) -> bool:
        """Whether a rate is too far above a matrix product's to be believed."""
        if not flops_per_second or dtype not in self.flops_per_second:
            return False
        may_be_narrower = dtype == "fp32" or tolerance > 1  # as tensor cores take it
        ceilings = self.flops_per_second
        ceiling = max(ceilings.values()) if may_be_narrower else ceilings[dtype]
        return flops_per_second > MOST_OVER_A_CEILING * ceiling


FIRST_VERSION = "0.1.0"  # of attnbench, whose results did not name it


@dataclass(frozen=True, kw_only=True)
class Environment:
    host: str
    cpu: str
    gpu: str | None  # None unless torch can use one
    driver: str | None
    python: str
    torch: str | None
    triton: str | None
    cuda: str | None = None
    cudnn: str | None = None
    attnbench: str = FIRST_VERSION
