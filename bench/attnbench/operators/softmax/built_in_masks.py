"""The masks that a sweep can name. Those that are drawn are the same in every run."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench.operators.softmax.inputs import Inputs

    MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

PREFIX_LM, CHUNKED, PADDING = "prefix-lm", "chunked", "padding"
BLOCK = 128


def _prefix_lm(inputs: Inputs, prefix: int) -> MaskMod:
    position = inputs.query_positions()
    return lambda request, head, row, key: (key < prefix) | (key <= position(request, row))


def _chunked(inputs: Inputs, chunk: int) -> MaskMod:
    position = inputs.query_positions()
    return lambda request, head, row, key: position(request, row) // chunk == key // chunk


def _documents(inputs: Inputs, count: int) -> MaskMod:
    import torch

    keys, position, dice = inputs.case.kv_len, inputs.query_positions(), random.Random(0)
    starts = sorted(int(dice.random() * keys) for _ in range(min(count, keys) - 1))
    owner = torch.bucketize(torch.arange(keys), torch.tensor(starts), out_int32=True, right=True)
    owner = owner.to(inputs.q.device)
    return lambda request, head, row, key: owner[position(request, row).clamp_min(0)] == owner[key]


def _blocks(inputs: Inputs, count: int) -> MaskMod:
    case, position = inputs.case, inputs.query_positions()
    table = _chosen_blocks(-(-case.kv_len // BLOCK), count, case.causal).to(inputs.q.device)
    return lambda request, head, row, key: table[
        position(request, row).clamp_min(0) // BLOCK, key // BLOCK
    ]


@lru_cache(maxsize=4)
def _chosen_blocks(blocks: int, count: int, causal: bool) -> Tensor:
    import torch

    dice = random.Random(0)  # only `random()` is promised to repeat in every Python
    table = torch.eye(blocks, dtype=torch.bool, device="cpu")
    for own in range(blocks):
        others = [each for each in range(own if causal else blocks) if each != own]
        table[own, sorted(others, key=lambda _: dice.random())[: count - 1]] = True
    return table


def _padding(inputs: Inputs, shortest: int) -> MaskMod:
    import torch

    case = inputs.case
    extra, steps = max(case.kv_len - shortest, 0), max(case.batch - 1, 1)
    counts = [shortest + extra * request // steps for request in range(case.batch)]
    lengths = torch.tensor(counts, dtype=torch.int32, device=inputs.q.device)
    return lambda request, head, row, key: key < lengths[request]


BUILT_IN_MASKS = {
    PREFIX_LM: _prefix_lm,
    CHUNKED: _chunked,
    "documents": _documents,
    "blocks": _blocks,
    PADDING: _padding,
}
