"""A mask's bits and a bias, block by block, in the layout of the scores."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from attnkernels.common.mask_lists import WORDS, let_through, load_words
from attnkernels.common.pairs import Pairs
from attnkernels.compat import tma_load
from attnkernels.hopper.fragments import Shared, tiled
from attnkernels.hopper.ring import as_block
from attnkernels.operands import Operand, for_tma
from attnkernels.problem import Extras, Problem


class Block(NamedTuple):
    """Of columns."""

    index: Any
    slot: Any  # of the mask's bits
    words: Any


class BiasTiles(NamedTuple):
    """A bias that TMA brings with each streamed block. Both are None if the threads load it."""

    descriptor: Any
    slots: Any  # queries by keys


def bias_operand(problem: Problem, queries: int, keys: int) -> Operand:
    """Only the dtype's size matters here."""
    return tiled(
        torch.float32 if problem.tiles_bias == 4 else torch.float16, "dense", queries, keys
    )


def tiled_bias(problem: Problem, extras: Extras) -> Tensor | None:
    return for_tma(extras.bias) if extras.bias is not None and problem.tiles_bias else None


@gluon.jit
def with_bits(pairs: Pairs, index: gl.tensor, slot: gl.tensor, rows: gl.tensor) -> Block:
    """Best called well before the scores are there, which hides the load."""
    # Triton takes this for one number. Each thread then holds its own columns' word of each row.
    lane = gl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r", [], gl.int32, True, 1)
    return Block(index, slot, load_words(pairs, slot, rows, (lane & WORDS - 1,)))


@gluon.jit
def hide_masked(scores: gl.tensor, block: Block, C: gl.constexpr) -> gl.tensor:
    if C.masked:
        if block.slot >= 0:
            offsets = gl.arange(0, C.block_n, gl.SliceLayout(0, scores.type.layout))
            seen = let_through(block.words, block.index * C.block_n, offsets)
            scores = gl.where(seen, scores, -float("inf"))
    return scores


@gluon.jit
def fill_bias(
    tiles: BiasTiles, bias: gl.tuple, where: gl.tuple, index: gl.tensor, full: Shared
) -> None:
    """`where` is the batch, head, query and key. `full` has been told of the bytes."""
    batch, head = where[0] * (bias[1] != 0), where[1] * (bias[2] != 0)
    slot = as_block(tiles.slots.index(index), tiles.descriptor)
    tma_load(tiles.descriptor, (batch, head, where[2], where[3]), full.index(index), slot)


@gluon.jit
def own_bias(
    tiles: BiasTiles,
    index: gl.tensor,
    scores: gl.tensor,
    MEMBER: gl.constexpr,
    KEYS_RESIDENT: gl.constexpr = False,
) -> gl.tensor:
    rows: gl.constexpr = scores.shape[0]
    own = tiles.slots.index(index).slice(MEMBER * rows, rows, dim=1 if KEYS_RESIDENT else 0)
    if KEYS_RESIDENT:
        own = own.permute((1, 0))
    return own.load(scores.type.layout)
