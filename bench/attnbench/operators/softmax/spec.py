"""Softmax attention as the harness sees it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from attnbench.core import values
from attnbench.core.axis import Axis
from attnbench.core.case import Device
from attnbench.core.feature import Objection, Point
from attnbench.core.implementation import Implementation
from attnbench.core.spec import Replay
from attnbench.operators.model_axis import MOST_DECODE_QUERIES
from attnbench.operators.sequences import BATCH, HEADS, KV_LEN, SEQ_LEN, SequenceSpec
from attnbench.operators.softmax import captured, cost, io_model
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.features.mask import must_evaluate_mask
from attnbench.operators.softmax.peers import BUILT_IN

if TYPE_CHECKING:
    from attnbench.core.ruler import FindFunction, Ruler

_AXES = {
    "head_dim": Axis.count("The size of a head."),
    "causal": Axis(values.flag, values.FLAG_SCHEMA, "Aligned bottom-right. Default: false."),
    "window": Axis.optional_count("A query sees the keys less than this far away."),
    "seq_len": SEQ_LEN,
    "kv_len": KV_LEN,
    "batch": BATCH,
    "tokens": Axis.count("Sets batch to max(1, tokens // seq_len)."),
    "heads": HEADS,
    "hidden": Axis.count("Sets heads to max(1, hidden // head_dim)."),
    "kv_heads": Axis.optional_count("Divides heads. Default: heads."),
}
_STANDS_FOR = {"tokens": "batch", "hidden": "heads"}


class Softmax(SequenceSpec):
    case_type, axes, stands_for = Case, _AXES, _STANDS_FOR
    keywords, optional = ("causal", "window"), ("window",)
    torch_functions = ("scaled_dot_product_attention",)
    table_axes = ("seq_len", "kv_len", "head_dim", "causal", "window")
    implementations = BUILT_IN
    baselines = tuple(name for name in BUILT_IN if name.startswith("sdpa"))
    baseline_title = "SDPA"
    in_torch = (*baselines, "flex", "naive")

    needs_counting = staticmethod(must_evaluate_mask)
    flops = staticmethod(cost.useful_flops)
    least_bytes = staticmethod(cost.least_bytes)
    model_cost = staticmethod(io_model.model_cost)

    def resolve(self, point: Point) -> dict[str, Any]:
        sizes = super().resolve(point)
        if "hidden" in point:
            sizes["heads"] = max(1, point["hidden"] // point["head_dim"])
        return sizes | {
            "batch": point.get("batch") or max(1, point.get("tokens", 0) // point["seq_len"]),
            "kv_heads": point.get("kv_heads") or sizes["heads"],
            "causal": point.get("causal", False),
            "window": point.get("window"),
            "inputs_digest": captured.digest(point["inputs"]) if "inputs" in point else "",
        }

    def objection(self, case: Case) -> Objection | None:
        if case.heads % case.kv_heads:
            why = f"kv_heads ({case.kv_heads}) must divide heads ({case.heads})"
            return Objection("kv_heads", why)
        return super().objection(case) if case.features or case.dtype == "fp8" else None

    def replay(self, case: Case) -> Replay | None:
        """Each step of decoding has other lengths, so there they do not count."""
        if not captured.is_reference(case.feature("inputs")):
            return None
        is_decoding = case.seq_len <= MOST_DECODE_QUERIES and case.seq_len < case.kv_len
        hidden = ("inputs", "requests") if is_decoding else ("inputs",)
        plain = replace(case, features=tuple(x for x in case.features if x[0] not in hidden))
        shape = " · ".join([plain.title(with_lengths=not is_decoding), *plain.size_words])
        capture = captured.split(case.feature("inputs"))[0]
        return Replay(capture, "decoding" if is_decoding else "prefill", shape)

    def ruler(self, case: Case, entry: Implementation, find_function: FindFunction) -> Ruler:
        from attnbench.operators.softmax.ruler import SoftmaxRuler

        return SoftmaxRuler(case, entry, find_function)

    def warm_up(self, device: Device) -> None:
        import torch

        if device == "cuda":  # torch reorders SDPA's back ends at its first choice
            q = torch.zeros(1, 1, 8, 64, device="cuda", dtype=torch.float16)
            torch._fused_sdp_choice(q, q, q)
