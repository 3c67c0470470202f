"""The gated delta rule as the harness sees it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from attnbench.core import values
from attnbench.core.axis import Axis
from attnbench.core.feature import Objection, Point
from attnbench.core.implementation import Implementation
from attnbench.core.lengths import format_runs, parse_runs
from attnbench.operators.gated_delta import cost
from attnbench.operators.gated_delta.case import REQUESTS, Case
from attnbench.operators.gated_delta.peers import BUILT_IN
from attnbench.operators.sequences import BATCH, DEFAULT_HEADS, SequenceSpec

if TYPE_CHECKING:
    from attnbench.core.ruler import FindFunction, Ruler

_DECAYS = {"head": "head", "channel": "channel"}
_AXES = {
    "head_dim": Axis.count("The size of a query and a key."),
    "head_dim_v": Axis.optional_count("The size of a value. Default: head_dim."),
    "decay": Axis(
        values.choice("decay", _DECAYS),
        {"enum": [*_DECAYS]},
        "What has a decay of its own: each head (default), or each channel, as in KDA.",
    ),
    "seq_len": Axis.count("New tokens in a sequence; 1 is decoding."),
    "batch": BATCH,
    "heads": Axis.count(f"Value heads. Default: {DEFAULT_HEADS}."),
    "key_heads": Axis.optional_count("Heads of q and k; divides heads. Default: heads."),
}


class GatedDelta(SequenceSpec):
    case_type, axes, implementations = Case, _AXES, BUILT_IN

    flops = staticmethod(cost.useful_flops)
    least_bytes = staticmethod(cost.least_bytes)

    def resolve(self, point: Point) -> dict[str, Any]:
        sizes = super().resolve(point)
        return sizes | {
            "key_heads": point.get("key_heads") or sizes["heads"],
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

    def ruler(self, case: Case, entry: Implementation, find_function: FindFunction) -> Ruler:
        from attnbench.operators.gated_delta.ruler import DeltaRule, DeltaRuler

        return DeltaRuler(DeltaRule(), case, entry.tolerance, ("q", "k", "v", "g", "beta"))
