"""Sparse attention: each query sees only the keys that an indexer chose for it, as in DeepSeek."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from attnbench.core.feature import Probe
from attnbench.core.lengths import short
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import (
        Arguments,
        Block,
        Case,
        Inputs,
        Layout,
        Tensor,
    )

REPLACED_SHARE = 0.1  # of a query's keys, which the next query draws anew


class TopK(Feature):
    description = "How many keys each query sees, chosen by `indices`. Default: all."
    passes = ("indices",)
    synonyms = ("indices",)

    def objection(self, case: Case) -> str | None:
        for other in ("mask", "shared_prefix"):
            if case.feature(other):
                return f"top_k chooses the keys itself, so it cannot be joined with `{other}`"
        return None

    def title(self, value: int) -> str:
        return f"top {short(value)}"

    def draw(self, inputs: Inputs) -> None:
        from attnbench.operators.softmax.chosen_keys import draw_drifting

        inputs.extras["indices"] = draw_drifting(inputs)

    def probes(self, case: Case) -> Sequence[Probe]:
        from attnbench.operators.softmax.chosen_keys import mark_ends, scatter

        ends = "high scores for the first and last chosen keys, and for those not chosen"
        return [
            Probe("other keys for every query", scatter, every_value=True),
            Probe(ends, mark_ends, large_scores=True),
        ]

    def place(self, arguments: Arguments, inputs: Inputs, layout: Layout) -> None:
        if not layout.is_packed:
            arguments["indices"] = arguments["indices"].unflatten(0, (inputs.case.batch, -1))

    def visible(self, block: Block) -> Tensor:
        import torch

        request, _, row, key = block.indices
        token = block.inputs.first_queries[request] + row
        chosen = block.inputs.extras["indices"][token[..., 0]].long()
        seen = chosen.new_zeros((*chosen.shape[:3], 1 + block.case.kv_len), dtype=torch.bool)
        return seen.scatter_(3, chosen + 1, True)[..., key.flatten() + 1]  # type: ignore[no-any-return]


def expected_keys(case: Case, counts: Sequence[int], reached: int) -> int:
    """How many keys some query chooses: exact for one query, and else the draw's rough mean.

    `counts` has the keys that each query could choose from, and `reached` all of them together.
    """
    top_k, (first, *later) = case.feature("top_k"), counts
    missed = max(1 - top_k / first, 0) * math.prod(
        1 - REPLACED_SHARE * min(top_k / count, 1) for count in later
    )
    own = len(later) if case.causal else 0
    return round(own + (reached - own) * (1 - missed))
