"""The forward pass: each program keeps a block of queries and streams the keys past it."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from attnkernels.common.band import Band, band_of, column_blocks, visible
from attnkernels.common.softmax import (
    LARGEST_SUM,
    NO_MAXIMUM,
    log_sum_exp,
    reciprocal,
    weigh,
    weigh_masked,
)
from attnkernels.hardware import Hardware
from attnkernels.launch import SIZES, Constants, Launch
from attnkernels.operands import Operand, described, pointer, strided, suits_tma
from attnkernels.portable.blocks import Matrices, load_block, store_block
from attnkernels.problem import Problem
from attnkernels.tiles import Tiles


@dataclass(frozen=True)
class Config(Constants):
    block_m: int
    block_n: int
    dim: int
    masked: bool  # causal, or the keys end within a block
    windowed: bool
    negative_scale: bool
    freeze_maximum: bool  # at the first block's

    @classmethod
    def of(cls, problem: Problem, tiles: Tiles, *, freeze_maximum: bool) -> "Config":
        windowed = problem.window is not None
        return cls(
            block_m=tiles.block_m,
            block_n=tiles.block_n,
            dim=problem.head_dim,
            masked=problem.causal or problem.kv_len % tiles.block_n != 0,
            windowed=windowed,
            negative_scale=problem.scale < 0,
            freeze_maximum=freeze_maximum and problem.dtype == torch.bfloat16 and not windowed,
        )


@triton.jit
def _sweep(
    state: tl.tuple,
    query: tl.tuple,
    keys: tl.tuple,
    begin: tl.tensor,
    end: tl.tensor,
    MASKED: tl.constexpr,
    FROZEN: tl.constexpr,
    C: tl.constexpr,
) -> tl.tuple:
    acc, m, l = state
    q, rows, band, scale = query
    k, v, batch, kv_head = keys
    for first in tl.range(begin * C.block_n, end * C.block_n, C.block_n):
        k_block = load_block(k, batch, kv_head, first, band.columns, C.block_n, C.dim)
        scores = tl.dot(q, k_block.T, input_precision="ieee")
        if FROZEN:
            if first == begin * C.block_n:
                m = weigh(scores, m, scale, C.negative_scale)[1]
            p = tl.exp2(scores * scale - m[:, None])
        else:
            if MASKED:
                seen = visible(band, rows, first, tl.arange(0, C.block_n), LOW=C.windowed)
                p, m, carry = weigh_masked(scores, m, scale, seen)
            else:
                p, m, carry = weigh(scores, m, scale, C.negative_scale)
            acc, l = acc * carry[:, None], l * carry
        l += tl.sum(p, 1)
        v_block = load_block(v, batch, kv_head, first, band.columns, C.block_n, C.dim)
        acc = tl.dot(p.to(q.dtype), v_block, acc, input_precision="ieee")
    return acc, m, l


@triton.jit
def attend(query: tl.tuple, keys: tl.tuple, blocks: tl.tuple, C: tl.constexpr) -> tl.tuple:
    """The online softmax over key `blocks`, as `column_blocks` gives them. Returns acc, m, l."""
    begin, clear_begin, clear_end, end = blocks
    acc = tl.zeros(query[0].shape, tl.float32)
    l = tl.zeros([C.block_m], tl.float32)
    empty = (acc, l + NO_MAXIMUM, l)
    state = empty
    if C.windowed:
        state = _sweep(state, query, keys, begin, clear_begin, True, False, C)
    state = _sweep(state, query, keys, clear_begin, clear_end, False, C.freeze_maximum, C)
    if C.freeze_maximum:
        if tl.max(tl.where(state[2] < LARGEST_SUM, 0, 1)) == 1:
            state = _sweep(empty, query, keys, clear_begin, clear_end, False, False, C)
    if C.masked:
        state = _sweep(state, query, keys, clear_end, end, True, False, C)
    return state


@triton.jit(do_not_specialize=SIZES)
def portable_forward(
    q: Matrices,
    k: Matrices,
    v: Matrices,
    out: Matrices,
    lse: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    scale: tl.tensor,
    C: tl.constexpr,
) -> None:
    band = Band(rows, columns, low, high)
    # One grid axis, as the others end at 65,535. A head's heaviest causal tiles go first.
    tiles = tl.cdiv(rows, C.block_m)
    flat_head = tl.program_id(0) // tiles
    first = (tiles - 1 - tl.program_id(0) % tiles) * C.block_m
    batch, head = flat_head // heads, flat_head % heads
    queries = first + tl.arange(0, C.block_m)

    q_block = load_block(q, batch, head, first, rows, C.block_m, C.dim)
    keys = (k, v, batch, head // group)
    blocks = column_blocks(band, first, first + C.block_m - 1, C.block_n)
    acc, m, l = attend((q_block, queries, band, scale), keys, blocks, C)
    store_block(out, batch, head, first, rows, acc * reciprocal(l)[:, None], C.dim)
    if lse is not None:
        tl.store(lse + flat_head.to(tl.int64) * rows + queries, log_sum_exp(m, l), queries < rows)


def operand(like: Tensor, rows: int, problem: Problem, hardware: Hardware) -> Operand:
    if hardware.has_tma and like.element_size() == 2 and suits_tma(like):
        return described(TensorDescriptor, [1, 1, rows, problem.padded_dim])
    return strided


def plan_forward(
    problem: Problem, hardware: Hardware, tiles: Tiles, q: Tensor, k: Tensor, v: Tensor, out: Tensor
) -> Launch:
    as_q, as_out = (operand(like, tiles.block_m, problem, hardware) for like in (q, out))
    as_k, as_v = (operand(like, tiles.block_n, problem, hardware) for like in (k, v))
    return Launch(
        portable_forward,
        problem.batch * problem.heads * triton.cdiv(problem.q_len, tiles.block_m),
        (as_q, as_k, as_v, as_out, pointer),
        problem.heads,
        problem.group,
        *band_of(problem),
        problem.scale_log2,
        Config.of(problem, tiles, freeze_maximum=True),
        num_warps=tiles.num_warps,
        num_stages=tiles.num_stages,
    ).reporting(sums="o", resident="queries", block_m=tiles.block_m, block_n=tiles.block_n)
