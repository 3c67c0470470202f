"""Prefix caching: every request starts with the same keys, held once, in the same pages."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from attnbench.operators.softmax.features.base import Feature
from attnbench.operators.softmax.features.mask import must_evaluate_mask

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Arguments, Case, Inputs, Layout, Sizes


class SharedPrefix(Feature):
    description = "Keys that all requests start with, in the same pages. Needs page_size."
    needs_support = False  # it is all in the page table

    def objection(self, case: Case) -> str | None:
        prefix, page = case.feature(self.name), case.feature("page_size")
        if not page or prefix % page:
            return "requests share whole pages, so shared_prefix needs a page_size that divides it"
        if prefix > (shortest := min(run.keys for run in case.runs)):
            return f"shared_prefix is longer than a request of {shortest} keys"
        if must_evaluate_mask(case):
            return "under this mask, shared bytes cannot be counted"
        return None

    def resize(self, case: Case, sizes: Sizes) -> Sizes:
        from attnbench.operators.softmax.cost import count_seen, visible_keys

        prefix, keys = case.feature(self.name), count_seen(case).keys // case.kv_heads
        # Each request sees its keys from some first one to the end, so one reading serves them all.
        saved = longest = 0
        for run in case.runs:
            first = visible_keys(case, run, max(run.queries - run.keys, 0)).start
            read = max(prefix - max(first, 0), 0)
            saved, longest = saved + run.requests * read, max(longest, read)
        kept = keys - saved + longest
        return replace(sizes, k=sizes.k // keys * kept, v=sizes.v // keys * kept)

    def settle(self, inputs: Inputs) -> None:
        prefix = inputs.case.feature(self.name)
        keys, *others = (
            [request[:prefix] for run in inputs.by_run(tensor, "keys") for request in run]
            for tensor in (inputs.k, inputs.v)
            if tensor is not None
        )
        # The one with the largest key, which keeps a leader that was planted in one request.
        source = max(range(len(keys)), key=lambda request: float(keys[request].amax()))
        for prefixes in (keys, *others):
            for own in prefixes:
                own.copy_(prefixes[source])

    def place(self, arguments: Arguments, inputs: Inputs, layout: Layout) -> None:
        table = arguments["page_table"]
        pages = inputs.case.feature(self.name) // inputs.case.feature("page_size")
        for name in arguments.keys() & {"k", "v"}:
            arguments[name][table[1:, :pages]] = layout.unused_slots
        table[1:, :pages] = table[0, :pages]
