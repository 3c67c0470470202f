"""One point of a sweep, and the id that its history is kept under."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

Device = Literal["cuda", "cpu"]
DType = Literal["bf16", "fp16", "fp32"]
Pass = Literal["forward", "backward", "both"]
KnobValue = bool | int | float | str

ELEMENT_BYTES: dict[DType, int] = {"bf16": 2, "fp16": 2, "fp32": 4}

_ID = re.compile(
    r"(?P<impl>.+?)/(?P<pass_>forward|backward|both)/(?P<dtype>bf16|fp16|fp32)"
    r"/B(?P<batch>\d+)-H(?P<heads>\d+)-N(?P<seq_len>\d+)-d(?P<head_dim>\d+)"
    r"(/kv_heads=(?P<kv_heads>\d+))?(/kv_len=(?P<kv_len>\d+))?"
    r"(?P<causal>/causal(?=/|$))?(/window=(?P<window>\d+))?"
)


@dataclass(frozen=True, kw_only=True)
class Case:
    """Every value resolved. A user's `prepare` function receives one, so its fields are public."""

    impl: str
    device: Device
    pass_: Pass = "forward"
    dtype: DType
    batch: int
    heads: int
    kv_heads: int
    seq_len: int
    kv_len: int
    head_dim: int
    causal: bool = False
    window: int | None = None
    knobs: tuple[tuple[str, KnobValue], ...] = ()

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
        return "/".join(parts)


@lru_cache(maxsize=100_000)
def case_from_id(case_id: str, device: Device, knobs: tuple[tuple[str, KnobValue], ...]) -> Case:
    """Raises ValueError if it is none. An id lacks the device, and the types of its knobs."""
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
        )
        if case.id == case_id:
            return case
    raise ValueError(f"{case_id!r} is not a case's id")


def _option(name: str, value: KnobValue) -> str:
    return f"{name}={str(value).lower() if isinstance(value, bool) else value}"
