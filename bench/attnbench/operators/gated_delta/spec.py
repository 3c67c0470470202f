"""The gated delta rule as the harness sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from attnbench.core import values
from attnbench.core.axis import Axis
from attnbench.core.feature import Objection, Point
from attnbench.core.lengths import format_runs, parse_runs
from attnbench.core.operator import Inputs, Part
from attnbench.core.values import COUNT_SCHEMA, OPTIONAL_COUNT_SCHEMA
from attnbench.operators.gated_delta import cost
from attnbench.operators.gated_delta.case import REQUESTS, Case
from attnbench.operators.gated_delta.peers import BUILT_IN
from attnbench.operators.plain.built_in import BuiltIn

DEFAULT_HEADS = 8
_DECAYS = {"head": "head", "channel": "channel"}
_AXES = {
    "head_dim": Axis(values.count, COUNT_SCHEMA, "The size of a query and a key."),
    "head_dim_v": Axis(
        values.optional_count, OPTIONAL_COUNT_SCHEMA, "The size of a value. Default: head_dim."
    ),
    "decay": Axis(
        values.choice("decay", _DECAYS),
        {"enum": [*_DECAYS]},
        "What has a decay of its own: each head (default), or each channel, as in KDA.",
    ),
    "seq_len": Axis(values.count, COUNT_SCHEMA, "New tokens in a sequence; 1 is decoding."),
    "batch": Axis(values.count, COUNT_SCHEMA, "Default: 1."),
    "heads": Axis(values.count, COUNT_SCHEMA, f"Value heads. Default: {DEFAULT_HEADS}."),
    "key_heads": Axis(
        values.optional_count,
        OPTIONAL_COUNT_SCHEMA,
        "Heads of q and k; divides heads. Default: heads.",
    ),
}
_ALIASES = {"n": "seq_len", "d": "head_dim"}


class GatedDelta(BuiltIn):
    case_type = Case
    axes, aliases = _AXES, _ALIASES
    required = ("seq_len", "head_dim")
    positional, outputs = ("q", "k", "v", "g", "beta"), ("output", "final_state")
    implementations = BUILT_IN
    baselines, baseline_title = ("naive", "reference"), "naive"

    flops = staticmethod(cost.useful_flops)
    least_bytes = staticmethod(cost.least_bytes)

    def resolve(self, point: Point) -> Point:
        heads = point.get("heads", DEFAULT_HEADS)
        return {
            "batch": point.get("batch", 1),
            "heads": heads,
            "key_heads": point.get("key_heads") or heads,
            "seq_len": point["seq_len"],
            "head_dim": point["head_dim"],
            "head_dim_v": point.get("head_dim_v") or point["head_dim"],
            "decay": point.get("decay", "head"),
        }

    def in_step(self, point: Point) -> Point:
        """A model whose softmax is in FP8 keeps these layers in bf16."""
        own = {**point, "dtype": "bf16"} if point.get("dtype") == "fp8" else dict(point)
        if notation := own.get("requests"):
            own["requests"] = format_runs(map(REQUESTS.simplify, parse_runs(notation)))
        return {name: value for name, value in own.items() if name != "kv_dtype"}

    def objection(self, case: Case) -> Objection | None:
        if case.heads % case.key_heads:
            why = f"key_heads ({case.key_heads}) must divide heads ({case.heads})"
            return Objection("key_heads", why)
        if case.dtype == "fp8":
            return Objection("dtype", "the gated delta rule has no FP8")
        return super().objection(case)

    def inputs(self, case: Case) -> Inputs:
        from attnbench.operators.gated_delta.inputs import draw

        return draw(case)

    def hard_inputs(self, case: Case) -> Mapping[str, Callable[[Inputs], None]]:
        from attnbench.operators.gated_delta.inputs import HARD_INPUTS

        return HARD_INPUTS

    def reference(self, *arguments: Any, **inputs: Any) -> Any:
        from attnbench.operators.gated_delta.reference import gated_delta_rule

        return gated_delta_rule(*arguments, **inputs)

    def parts(self, case: Case, inputs: Inputs, every_value: bool) -> Iterable[Part]:
        from attnbench.operators.gated_delta.parts import parts

        return parts(case, inputs)
