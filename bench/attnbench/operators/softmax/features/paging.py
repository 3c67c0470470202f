"""A paged KV cache: keys lie in pages, in shuffled order, and a table lists each request's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnbench.core.lengths import each_request
from attnbench.operators.softmax.features.base import Feature
from attnbench.operators.softmax.features.requests import PACKED_KEYWORDS, describe_packing

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Arguments, Case, Inputs, Layout


class Paging(Feature):
    description = "Keys in a page of the KV cache. Default: no pages."
    passes = (*PACKED_KEYWORDS, "page_table", "kv_lens")
    synonyms = ("paging", "paged")
    packs_requests = True

    def objection(self, case: Case) -> str | None:
        return None if case.pass_ == "forward" else "a paged cache has no backward pass"

    def title(self, value: int) -> str:
        return f"pages of {value}"

    def place(self, arguments: Arguments, inputs: Inputs, layout: Layout) -> None:
        import torch

        size, device = inputs.case.feature(self.name), inputs.q.device
        _, lengths = each_request(inputs.case.runs)
        kv_lens = torch.tensor(lengths, device=device)
        pages = sum(-(-length // size) for length in lengths)
        # One page more than is used, for the table's unused entries to point to.
        order = torch.randperm(pages + 1, generator=inputs.generator, device=device)
        positions = torch.arange(-(-max(lengths) // size) * size, device=device)
        table = order[-1].repeat(len(lengths), len(positions) // size)
        table[positions[::size] < kv_lens[:, None]] = order[:-1]
        slots = table.repeat_interleave(size, 1) * size + positions % size
        slots = slots[positions < kv_lens[:, None]]
        for name in arguments.keys() & {"k", "v"}:
            packed = arguments[name]
            cache = packed.new_full(((pages + 1) * size, *packed.shape[1:]), layout.unused_slots)
            arguments[name] = cache.index_copy_(0, slots, packed).unflatten(0, (-1, size))
        arguments |= describe_packing(inputs) | {
            "page_table": table.int(),
            "kv_lens": kv_lens.int(),
        }
