"""The axes that every implementation has. A new one goes here and into case.py."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from attnbench.sweep import values
from attnbench.sweep.nodes import Node
from attnbench.workload.case import Case, Device, KnobValue

Value = KnobValue | None
Reader = Callable[[Node], Value]

DEFAULT_HEADS = 8
_DTYPES = {
    **{name: name for name in ("bf16", "fp16", "fp32")},
    **{"bfloat16": "bf16", "float16": "fp16", "half": "fp16", "float32": "fp32", "float": "fp32"},
}
_DTYPES |= {f"torch.{name}": _DTYPES[name] for name in list(_DTYPES)[3:]}
_PASSES = {"forward": "forward", "backward": "backward", "both": "both"}
_PASSES |= {"fwd": "forward", "bwd": "backward"}

_COUNT = {"type": ["integer", "string"], "minimum": 1, "pattern": r"^\d[\d,_.]* ?[kKmM]?$"}
_OPTIONAL_COUNT = {"anyOf": [_COUNT, {"enum": [None, "none", "off", "default"]}]}
FLAG_SCHEMA = {"enum": [True, False, "yes", "no"]}


@dataclass(frozen=True)
class Axis:
    read: Reader
    schema: Mapping[str, Any]
    description: str


# Cases are listed with the last of these changing fastest.
AXES: Mapping[str, Axis] = {
    "pass": Axis(
        values.choice("pass", _PASSES),
        {"enum": list(_PASSES)},
        "What is timed; backward leaves forward out. Default: forward.",
    ),
    "dtype": Axis(
        values.choice("dtype", _DTYPES),
        {"enum": [*_DTYPES, "BF16", "FP16", "FP32"]},
        "Default: bf16 on cuda, fp32 on cpu.",
    ),
    "head_dim": Axis(values.count, _COUNT, "The size of a head."),
    "causal": Axis(values.flag, FLAG_SCHEMA, "Aligned bottom-right. Default: false."),
    "window": Axis(values.optional_count, _OPTIONAL_COUNT, "Keys that a query sees. Needs causal."),
    "seq_len": Axis(values.count, _COUNT, "Queries in a sequence; 1k is 1024."),
    "kv_len": Axis(values.optional_count, _OPTIONAL_COUNT, "Keys in a sequence. Default: seq_len."),
    "batch": Axis(values.count, _COUNT, "Default: 1."),
    "tokens": Axis(values.count, _COUNT, "Sets batch to max(1, tokens // seq_len)."),
    "heads": Axis(values.count, _COUNT, f"Query heads. Default: {DEFAULT_HEADS}."),
    "hidden": Axis(values.count, _COUNT, "Sets heads to max(1, hidden // head_dim)."),
    "kv_heads": Axis(values.optional_count, _OPTIONAL_COUNT, "Divides heads. Default: heads."),
}
ALIASES = {"n": "seq_len", "d": "head_dim"}
REQUIRED = ("impl", "seq_len", "head_dim")
# Each of these is another way to give the axis beside it.
STANDS_FOR = {"tokens": "batch", "hidden": "heads"}


def make_case(
    point: Mapping[str, Any], device: Device, impl: str, knobs: Mapping[str, Value]
) -> Case:
    """`point` holds a value for some of the axes; the others take their defaults."""
    seq_len, head_dim = point["seq_len"], point["head_dim"]
    batch = point.get("batch") or max(1, point.get("tokens", 0) // seq_len)
    heads = point.get("heads", DEFAULT_HEADS)
    if "hidden" in point:
        heads = max(1, point["hidden"] // head_dim)
    return Case(
        impl=impl,
        device=device,
        pass_=point.get("pass", "forward"),
        dtype=point.get("dtype", "bf16" if device == "cuda" else "fp32"),
        batch=batch,
        heads=heads,
        kv_heads=point.get("kv_heads") or heads,
        seq_len=seq_len,
        kv_len=point.get("kv_len") or seq_len,
        head_dim=head_dim,
        causal=point.get("causal", False),
        window=point.get("window"),
        knobs=tuple(sorted((name, value) for name, value in knobs.items() if value is not None)),
    )


def objection(case: Case) -> tuple[str, str] | None:
    """If the case's values cannot go together: the axis to blame, and why."""
    if case.window is not None and not case.causal:
        return "window", "a window needs `causal: true`"
    if case.heads % case.kv_heads:
        return "kv_heads", f"kv_heads ({case.kv_heads}) must divide heads ({case.heads})"
    return None
