"""The axes that every implementation has: those of dense attention, and one for each feature."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from attnbench.sweep import values
from attnbench.sweep.nodes import Node
from attnbench.sweep.values import COUNT_SCHEMA, FLAG_SCHEMA, OPTIONAL_COUNT_SCHEMA, KnobValue
from attnbench.workload.features import FEATURES

Value = KnobValue | None
Reader = Callable[[Node], Value]

DEFAULT_HEADS = 8
_PASSES = {"forward": "forward", "backward": "backward", "both": "both"}
_PASSES |= {"fwd": "forward", "bwd": "backward"}


@dataclass(frozen=True)
class Axis:
    read: Reader
    schema: Mapping[str, Any]
    description: str


# Cases are listed with the last of these changing fastest.
DENSE_AXES: Mapping[str, Axis] = {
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
    "head_dim": Axis(values.count, COUNT_SCHEMA, "The size of a head."),
    "causal": Axis(values.flag, FLAG_SCHEMA, "Aligned bottom-right. Default: false."),
    "window": Axis(
        values.optional_count, OPTIONAL_COUNT_SCHEMA, "Keys that a query sees. Needs causal."
    ),
    "seq_len": Axis(values.count, COUNT_SCHEMA, "Queries in a sequence; 1k is 1024."),
    "kv_len": Axis(
        values.optional_count, OPTIONAL_COUNT_SCHEMA, "Keys in a sequence. Default: seq_len."
    ),
    "batch": Axis(values.count, COUNT_SCHEMA, "Default: 1."),
    "tokens": Axis(values.count, COUNT_SCHEMA, "Sets batch to max(1, tokens // seq_len)."),
    "heads": Axis(values.count, COUNT_SCHEMA, f"Query heads. Default: {DEFAULT_HEADS}."),
    "hidden": Axis(values.count, COUNT_SCHEMA, "Sets heads to max(1, hidden // head_dim)."),
    "kv_heads": Axis(
        values.optional_count, OPTIONAL_COUNT_SCHEMA, "Divides heads. Default: heads."
    ),
}
AXES = (*DENSE_AXES, *FEATURES)
ALIASES = {"n": "seq_len", "d": "head_dim"}
REQUIRED = ("impl", "seq_len", "head_dim")
# Each of these is another way to give the axis beside it.
STANDS_FOR = {"tokens": "batch", "hidden": "heads"}


def all_axes(folder: Path) -> dict[str, Axis]:
    """Files that the features name are looked for in `folder`."""
    return {
        **DENSE_AXES,
        **{
            name: Axis(partial(feature.read, folder=folder), feature.schema, feature.description)
            for name, feature in FEATURES.items()
        },
    }
