"""The indexer as the harness sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from attnbench.core import values
from attnbench.core.axis import Axis
from attnbench.core.feature import Objection, Point
from attnbench.core.operator import Inputs, Part
from attnbench.core.values import COUNT_SCHEMA, OPTIONAL_COUNT_SCHEMA
from attnbench.operators.indexer import cost
from attnbench.operators.indexer.case import Case
from attnbench.operators.indexer.peers import BUILT_IN
from attnbench.operators.plain.built_in import BuiltIn

if TYPE_CHECKING:
    pass

DEFAULT_HEADS = 8
_AXES = {
    "head_dim": Axis(values.count, COUNT_SCHEMA, "The size of a query and a key."),
    "seq_len": Axis(values.count, COUNT_SCHEMA, "Queries in a sequence; 1k is 1024."),
    "kv_len": Axis(
        values.optional_count, OPTIONAL_COUNT_SCHEMA, "Keys in a sequence. Default: seq_len."
    ),
    "batch": Axis(values.count, COUNT_SCHEMA, "Default: 1."),
    "heads": Axis(values.count, COUNT_SCHEMA, f"Query heads. Default: {DEFAULT_HEADS}."),
}
_ALIASES = {"n": "seq_len", "d": "head_dim"}


class Indexer(BuiltIn):
    case_type = Case
    axes, aliases = _AXES, _ALIASES
    required = ("seq_len", "head_dim")
    positional = ("q", "k", "weights")
    implementations = BUILT_IN
    baselines, baseline_title = ("naive", "reference"), "naive"

    flops = staticmethod(cost.useful_flops)
    least_bytes = staticmethod(cost.least_bytes)

    def resolve(self, point: Point) -> Point:
        return {
            "batch": point.get("batch", 1),
            "heads": point.get("heads", DEFAULT_HEADS),
            "seq_len": point["seq_len"],
            "kv_len": point.get("kv_len") or point["seq_len"],
            "head_dim": point["head_dim"],
        }

    def in_step(self, point: Point) -> Point:
        """Servers that keep their cache in FP8 run it in FP8."""
        own = {name: value for name, value in point.items() if name != "kv_dtype"}
        return own | {"dtype": "fp8"} if point.get("kv_dtype") == "fp8" else own

    def objection(self, case: Case) -> Objection | None:
        if case.pass_ != "forward":
            return Objection("pass", "the indexer has no backward pass")
        if any(run.queries > run.keys for run in case.runs):
            axis = "requests" if case.feature("requests") else "kv_len"
            return Objection(axis, "the indexer needs at least as many keys as queries")
        return super().objection(case)

    def inputs(self, case: Case) -> Inputs:
        from attnbench.operators.indexer.ruler import draw

        return draw(case)

    def hard_inputs(self, case: Case) -> Mapping[str, Callable[[Inputs], None]]:
        from attnbench.operators.indexer.ruler import weigh_one_head

        return {"all of a query's weight on one head": weigh_one_head}

    def reference(self, *arguments: Any, **inputs: Any) -> Any:
        from attnbench.operators.indexer.reference import index

        return index(*arguments, **inputs)

    def parts(self, case: Case, inputs: Inputs, every_value: bool) -> Iterable[Part]:
        from attnbench.operators.indexer.ruler import parts

        return parts(case, inputs)
