"""A batch of unequal sequences, packed end to end (varlen)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from attnbench.core import requests
from attnbench.core.lengths import each_request, starts_of
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Arguments, Case, Inputs, Layout

PACKED_KEYWORDS = ("cu_seqlens_q", "max_seqlen_q", "max_seqlen_k")


class Requests(requests.Requests, Feature):
    def keywords(self, case: Case) -> Sequence[str]:
        return PACKED_KEYWORDS if case.feature("page_size") else (*PACKED_KEYWORDS, "cu_seqlens_k")

    def place(self, arguments: Arguments, inputs: Inputs, layout: Layout) -> None:
        arguments |= describe_packing(inputs)


def describe_packing(inputs: Inputs) -> dict[str, Any]:
    case = inputs.case
    queries, keys = (starts_of(each, inputs.q.device) for each in each_request(case.runs))
    packing = {"cu_seqlens_q": queries, "max_seqlen_q": case.seq_len, "max_seqlen_k": case.kv_len}
    return packing if case.feature("page_size") else packing | {"cu_seqlens_k": keys}
