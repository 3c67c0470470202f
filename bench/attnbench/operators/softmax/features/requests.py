"""A batch of unequal sequences, packed end to end (varlen)."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnbench.core import values
from attnbench.core.feature import Point
from attnbench.core.lengths import each_request, format_runs, parse_runs, short
from attnbench.core.nodes import Node
from attnbench.core.requests import DRAW_SCHEMA, read_requests
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Arguments, Case, Inputs, Layout

PACKED_KEYWORDS = ("cu_seqlens_q", "max_seqlen_q", "max_seqlen_k")
LONGEST_IN_AN_ID = 48


class Requests(Feature):
    description = "Unequal sequences: 2q2k_32q1s4k, a file of lengths, or a seeded draw."
    schema = {"anyOf": [{"type": ["string", "null"]}, DRAW_SCHEMA]}  # noqa: RUF012
    synonyms = ("varlen",)
    packs_requests = True

    def read(self, node: Node, folder: Path) -> str | None:
        return None if values.is_off(node) else format_runs(read_requests(node, folder))

    def file_named(self, text: str) -> str:
        return text

    def stands_for(self, value: str) -> Sequence[str]:
        return "batch", "seq_len", "kv_len"

    def expand(self, point: Point) -> Sequence[Point]:
        requests, queries, keys = zip(*parse_runs(point[self.name]), strict=True)
        return [{"batch": sum(requests), "seq_len": max(queries), "kv_len": max(keys)}]

    def spell(self, value: str) -> str:
        if len(value) <= LONGEST_IN_AN_ID:
            return value
        return hashlib.blake2b(value.encode(), digest_size=4).hexdigest()

    def title(self, value: str) -> str:
        if len(value) <= LONGEST_IN_AN_ID:
            return value
        _, keys = each_request(parse_runs(value))
        return f"{len(keys)} requests of {short(min(keys))} to {short(max(keys))} keys"

    def keywords(self, case: Case) -> Sequence[str]:
        return PACKED_KEYWORDS if case.feature("page_size") else (*PACKED_KEYWORDS, "cu_seqlens_k")

    def place(self, arguments: Arguments, inputs: Inputs, layout: Layout) -> None:
        arguments |= describe_packing(inputs)


def describe_packing(inputs: Inputs) -> dict[str, Any]:
    import torch

    case = inputs.case
    cu_seqlens_q, cu_seqlens_k = (
        torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=inputs.q.device)
        for lengths in each_request(case.runs)
    )
    packing = {
        "cu_seqlens_q": cu_seqlens_q,
        "max_seqlen_q": case.seq_len,
        "max_seqlen_k": case.kv_len,
    }
    return packing if case.feature("page_size") else packing | {"cu_seqlens_k": cu_seqlens_k}
