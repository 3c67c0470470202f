"""The indexer as the harness sees it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnbench.core.axis import Axis
from attnbench.core.feature import Objection, Point
from attnbench.core.implementation import Implementation
from attnbench.operators.indexer import cost
from attnbench.operators.indexer.case import Case
from attnbench.operators.indexer.peers import BUILT_IN
from attnbench.operators.sequences import BATCH, HEADS, KV_LEN, SEQ_LEN, SequenceSpec

if TYPE_CHECKING:
    from attnbench.core.ruler import FindFunction, Ruler

_AXES = {"head_dim": Axis.count("The size of a query and a key.")}
_AXES |= {"seq_len": SEQ_LEN, "kv_len": KV_LEN, "batch": BATCH, "heads": HEADS}


class Indexer(SequenceSpec):
    case_type, axes, implementations = Case, _AXES, BUILT_IN

    flops = staticmethod(cost.useful_flops)
    least_bytes = staticmethod(cost.least_bytes)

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

    def ruler(self, case: Case, entry: Implementation, find_function: FindFunction) -> Ruler:
        from attnbench.operators.indexer.ruler import Logits
        from attnbench.operators.plain.ruler import PlainRuler

        return PlainRuler(Logits(), case, entry.tolerance, ("q", "k", "weights"))
