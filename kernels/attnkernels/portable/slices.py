"""Products of rows that are too wide to hold, taken a slice of the head at a time.

Splitting an fp32 slice into parts takes longer than its products. So such operands are split once,
beforehand, into a tensor whose rows hold one part after another, each padded to whole slices.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.blocks import Matrices, padded, pointers_to
from attnkernels.common.products import add_ranks, in_parts, two_sum
from attnkernels.compat import INTERPRETED
from attnkernels.launch import SIZES, Launch
from attnkernels.operands import pointer, strided
from attnkernels.portable.backward_launch import Config
from attnkernels.problem import Problem, Saved, cdiv
from attnkernels.replay import scratch_on

ROWS_AT_ONCE = tl.constexpr(16)


class Rows(NamedTuple):
    """Some rows of one head of one request."""

    batch: Any
    head: Any
    indices: Any
    length: Any


@triton.jit
def slice_of(operand: Matrices, rows: Rows, dims: tl.tensor, DIM: tl.constexpr) -> tl.tuple:
    """Pointers and their mask."""
    pointers = pointers_to(operand, rows.batch, rows.head, rows.indices, dims)
    return pointers, (rows.indices < rows.length)[:, None] & (dims < DIM)[None, :]


@triton.jit
def load_slice(operand: Matrices, rows: Rows, dims: tl.tensor, DIM: tl.constexpr) -> tl.tensor:
    pointers, mask = slice_of(operand, rows, dims, DIM)
    return tl.load(pointers, mask, 0.0)


@triton.constexpr_function
def _count_parts(is_split: bool, fine: bool) -> int:
    return (1 if INTERPRETED else 3) + fine if is_split else 1


@triton.constexpr_function
def _width(dim: int, depth: int) -> int:
    return -(-dim // depth) * depth


@triton.jit
def multiply_slices(
    left: Matrices,
    left_rows: Rows,
    right: Matrices,
    right_rows: Rows,
    DIM: tl.constexpr,
    C: tl.constexpr,
    FINE: tl.constexpr = False,
) -> tl.tuple:
    """As `multiply_rows`. With `C.fine`, the operands are what `plan_split` gives."""
    width: tl.constexpr = _width(DIM, C.depth) if C.fine else DIM
    lead = tl.zeros([C.block_m, C.block_n], tl.float32)
    rest = lead
    for first in range(0, DIM, C.depth):
        dims, a, b = first + tl.arange(0, C.depth), (), ()
        for part in tl.static_range(_count_parts(C.fine, FINE)):
            own = part * width + dims
            a += (load_slice(left, left_rows, own, (part + 1) * width),)
            b += (load_slice(right, right_rows, own, (part + 1) * width).T,)
        rest = add_ranks(rest, a, b, 2 + FINE, 1)
        lead = add_ranks(lead, a, b, 0, 0)
    return two_sum(lead, rest) if C.fine else (lead, 0.0)


@triton.jit(do_not_specialize=SIZES)
def split_rows(
    matrices: Matrices,
    parts: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    DIM: tl.constexpr,
    FINE: tl.constexpr,
    C: tl.constexpr,
) -> None:
    blocks, width = tl.cdiv(rows, ROWS_AT_ONCE), _width(DIM, C.depth)
    job, first = tl.program_id(0) // blocks, tl.program_id(0) % blocks * ROWS_AT_ONCE
    columns: tl.constexpr = max(padded(DIM), C.depth)
    own = Rows(job // heads, job % heads, first + tl.arange(0, ROWS_AT_ONCE), rows)
    found = in_parts(load_slice(matrices, own, tl.arange(0, columns), DIM), C, FINE)
    starts = parts + (job.to(tl.int64) * rows + own.indices[:, None]) * (len(found) * width)
    dims = tl.arange(0, columns)[None, :]
    inside = (own.indices[:, None] < rows) & (dims < width)
    for part in tl.static_range(len(found)):
        tl.store(starts + part * width + dims, found[part], inside)


def plan_split(problem: Problem, config: Config) -> Callable[[Saved], Saved]:
    """Replaces q, k, v and d_out by their parts."""
    new_scratch = scratch_on(problem.device)
    dtype = torch.float32 if INTERPRETED else torch.bfloat16

    def plan(dim: int, fine: bool) -> Callable[[Tensor], Tensor]:
        launch = Launch(split_rows, (strided, pointer), dim, fine, config)
        columns = _count_parts(True, fine) * _width(dim, config["depth"])

        def split(matrices: Tensor) -> Tensor:
            batch, heads, rows, _ = matrices.shape
            parts = new_scratch(batch * heads * rows * columns, dtype)
            launch(batch * heads * cdiv(rows, ROWS_AT_ONCE.value), (matrices, parts), heads, rows)
            return parts.view(batch, heads, rows, columns)

        return split

    splits = {name: plan(problem.head_dim, True) for name in ("q", "k")}
    splits |= {name: plan(problem.value_dim, False) for name in ("v", "d_out")}
    return lambda saved: saved._replace(
        **{name: split(getattr(saved, name)) for name, split in splits.items()}
    )
