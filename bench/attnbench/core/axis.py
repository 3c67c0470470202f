"""An axis of a sweep: how its values are read, and what editors are told of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from attnbench.core import values
from attnbench.core.nodes import Node

Value = values.KnobValue | None
Reader = Callable[[Node], Value]

_PASSES = {"forward": "forward", "backward": "backward", "both": "both"}
_PASSES |= {"fwd": "forward", "bwd": "backward"}


@dataclass(frozen=True)
class Axis:
    read: Reader
    schema: Mapping[str, Any]
    description: str

    @classmethod
    def count(cls, description: str) -> "Axis":
        return cls(values.count, values.COUNT_SCHEMA, description)

    @classmethod
    def optional_count(cls, description: str) -> "Axis":
        return cls(values.optional_count, values.OPTIONAL_COUNT_SCHEMA, description)


COMMON_AXES = {
    "pass": Axis(
        values.choice("pass", _PASSES),
        {"enum": list(_PASSES)},
        "What is timed; backward leaves forward out. Default: forward.",
    ),
    "dtype": Axis(
        values.dtype,
        {"enum": [*values.DTYPES, "BF16", "FP16", "FP32", "FP8"]},
        "Default: bf16 on cuda, fp32 on cpu.",
    ),
}
