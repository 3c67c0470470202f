"""One point of a sweep, and the id that its history is kept under.

id      = impl "/" pass "/" dtype "/" shape {"/" option} {"/+" feature} {"/" knob}
shape   = "B" batch "-H" heads "-N" seq_len "-d" head_dim    with `requests`, of the longest ones
option  = "kv_heads=" n | "kv_len=" n | "causal" | "window=" n    in this order, unless off
feature = name ["=" value]    sorted by name; a long `requests` stands as a digest
knob    = name "=" value      sorted by name; true and false in lower case
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from attnbench.sweep.values import KnobValue as KnobValue
from attnbench.workload.features import FEATURES
from attnbench.workload.features.base import Feature
from attnbench.workload.lengths import Run, parse_runs

Device = Literal["cuda", "cpu"]
DType = Literal["bf16", "fp16", "fp32", "fp8"]
Pass = Literal["forward", "backward", "both"]
Settings = tuple[tuple[str, KnobValue], ...]

ELEMENT_BYTES: dict[DType, int] = {"bf16": 2, "fp16": 2, "fp32": 4, "fp8": 1}

_ID = re.compile(
    r"(?P<impl>.+?)/(?P<pass_>forward|backward|both)/(?P<dtype>bf16|fp16|fp32|fp8)"
    r"/B(?P<batch>\d+)-H(?P<heads>\d+)-N(?P<seq_len>\d+)-d(?P<head_dim>\d+)"
    r"(/kv_heads=(?P<kv_heads>\d+))?(/kv_len=(?P<kv_len>\d+))?"
    r"(?P<causal>/causal(?=/|$))?(/window=(?P<window>\d+))?"
)


@dataclass(frozen=True, kw_only=True)
class Case:
    """Every value resolved. A user's `prepare` function receives one, so its fields are public.

    Each feature's axis is an attribute too: `case.softcap` is a number, or None when it is off.
    """

    impl: str
    device: Device
    pass_: Pass = "forward"
    dtype: DType
    batch: int
    heads: int
    kv_heads: int
    seq_len: int  # of the longest request, if they differ
    kv_len: int
    head_dim: int
    causal: bool = False
    window: int | None = None
    knobs: Settings = ()
    features: Settings = ()  # those that are on, sorted by name
    # Of the captured call's tensors, which the id only names. Empty if there are none, or if an
    # old result does not say. What a lengths file or a model's config holds is in the id itself.
    inputs_digest: str = ""

    if not TYPE_CHECKING:  # or a misspelt field would pass the type check

        def __getattr__(self, name: str) -> Any:
            if name not in FEATURES:
                raise AttributeError(f"a case has no {name!r}")
            return self.axes[name]

    def feature(self, name: str) -> Any:
        """None if it is off."""
        return dict(self.features).get(name)

    @property
    def active_features(self) -> list[Feature]:
        return [feature for feature in FEATURES.values() if feature.is_on(self)]

    @property
    def axes(self) -> dict[str, Any]:
        """By the names that a sweep gives them."""
        fields = {name.rstrip("_"): value for name, value in vars(self).items()}
        del fields["knobs"], fields["features"], fields["inputs_digest"]
        return fields | {name: each.off for name, each in FEATURES.items()} | dict(self.features)

    @property
    def runs(self) -> tuple[Run, ...]:
        """The batch, as runs of requests that have the same lengths."""
        notation = self.feature("requests")
        return parse_runs(notation) if notation else (Run(self.batch, self.seq_len, self.kv_len),)

    @property
    def value_dim(self) -> int:
        return int(self.feature("head_dim_v") or self.head_dim)

    @property
    def softmax_scale(self) -> float:
        return float(self.feature("scale") or self.head_dim**-0.5)

    @property
    def output_dtype(self) -> DType:
        return "bf16" if self.dtype == "fp8" else self.dtype

    def has_other_inputs(self, other: "Case") -> bool:
        """Whether the two are known to replay different values, whatever their ids say."""
        digests = {self.inputs_digest, other.inputs_digest}
        return len(digests - {""}) == 2

    @property
    def id(self) -> str:
        return "/".join([self.impl, self.problem, *(_option(*knob) for knob in sorted(self.knobs))])

    @property
    def problem(self) -> str:
        """The part of the id that says what is computed: cases that share it are peers."""
        parts = [
            self.pass_,
            self.dtype,
            f"B{self.batch}-H{self.heads}-N{self.seq_len}-d{self.head_dim}",
        ]
        # Options that are off stay out, so that a new axis orphans no history.
        if self.kv_heads != self.heads:
            parts.append(_option("kv_heads", self.kv_heads))
        if self.kv_len != self.seq_len:
            parts.append(_option("kv_len", self.kv_len))
        if self.causal:
            parts.append("causal")
        if self.window is not None:
            parts.append(_option("window", self.window))
        # No knob's name starts with +. A later release's record may hold a feature unknown here.
        parts += [f"+{find_feature(name).token(value)}" for name, value in self.features]
        return "/".join(parts)


def find_feature(name: str) -> Feature:
    return FEATURES.get(name) or Feature(name)


@lru_cache(maxsize=100_000)
def case_from_id(
    case_id: str, device: Device, knobs: Settings, features: Settings = (), inputs_digest: str = ""
) -> Case:
    """Raises ValueError if it is none. Only the first release's axes are read out of the id."""
    if found := _ID.match(case_id):
        fields: dict[str, Any] = {name: found[name] for name in ("impl", "pass_", "dtype")}
        fields |= {name: int(found[name]) for name in ("batch", "heads", "seq_len", "head_dim")}
        case = Case(
            **fields,
            device=device,
            kv_heads=int(found["kv_heads"] or found["heads"]),
            kv_len=int(found["kv_len"] or found["seq_len"]),
            causal=bool(found["causal"]),
            window=int(found["window"]) if found["window"] else None,
            knobs=knobs,
            features=features,
            inputs_digest=inputs_digest,
        )
        if case.id == case_id:
            return case
    raise ValueError(f"{case_id!r} is not a case's id")


def _option(name: str, value: KnobValue) -> str:
    return f"{name}={str(value).lower() if isinstance(value, bool) else value}"
