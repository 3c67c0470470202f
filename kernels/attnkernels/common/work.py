"""A piece of work: one tile of one request's rows, against all of its columns or a split of them.

In a dense batch it follows from its index. For a packed one it is read from a work list.

A tile of the forward pass may hold several of the heads that share K and V, so that few queries
still fill it. Its rows are then all the queries of one head, then those of the next.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from attnkernels.common.band import Band, column_blocks

# A work list is made of records of this many int32. The first holds these three counts.
RECORD = tl.constexpr(16)
TAKEN, PIECES, MERGES = (tl.constexpr(index) for index in range(3))
# The backward pass cuts rows into tiles of this many, and pads its scratch tensors to whole ones.
BACKWARD_ROWS = tl.constexpr(128)


class Work(NamedTuple):
    row_batch: Any  # the first index into the rows' tensors
    column_batch: Any  # and into the columns', or the page table
    rows: Any  # 0 if no work is left
    columns: Any
    head: Any  # counted in tiles
    first: Any  # row
    split: Any
    splits: Any
    scratch: Any  # the request's first row in the scratch tensors


FIELDS = tl.constexpr(len(Work._fields))


@triton.jit
def listed_work(work_list: tl.tensor, index: tl.tensor, listed: tl.tensor) -> Work:
    record = work_list + (index.to(tl.int64) + 1) * RECORD
    fields = ()
    for field in tl.static_range(FIELDS):
        fields += (tl.load(record + field, listed, 0),)
    return as_work(fields)


@triton.jit
def as_work(f: tl.tuple) -> Work:
    return Work(f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7], f[8])


@triton.jit
def forward_work(batch: tl.tensor, job: tl.tensor, first: tl.tensor, sizes: tl.tuple) -> Work:
    """Of a dense batch. A job is a tile's heads, and one split."""
    heads, rows, columns, splits = sizes
    scratch = batch * heads * rows * splits
    return Work(batch, batch, rows, columns, job // splits, first, job % splits, splits, scratch)


@triton.jit
def backward_work(batch: tl.tensor, head: tl.tensor, first: tl.tensor, sizes: tl.tuple) -> Work:
    """Of a dense batch. The scratch tensors have a row for each head and query."""
    heads, queries, rows, columns = sizes
    scratch = batch.to(tl.int64) * heads * padded_length(queries)
    return Work(batch, batch, rows, columns, head, first, 0, 1, scratch)


@triton.jit
def program_work(
    work_list: tl.tensor,
    heads: tl.tensor,
    sizes: tl.tuple,
    BLOCK: tl.constexpr,
    LAST_FIRST: tl.constexpr = False,
) -> Work:
    """For a kernel of the backward pass with a program for each BLOCK rows of the padded tiles."""
    program = tl.num_programs(0) - 1 - tl.program_id(0) if LAST_FIRST else tl.program_id(0)
    if work_list is None:
        blocks = padded_length(sizes[2]) // BLOCK
        flat_head = program // blocks
        work = backward_work(flat_head // heads, flat_head % heads, program % blocks * BLOCK, sizes)
    else:
        index = program // (BACKWARD_ROWS // BLOCK)
        tile = listed_work(work_list, index, index < tl.load(work_list + PIECES))
        first = tile.first + program % (BACKWARD_ROWS // BLOCK) * BLOCK
        work = spread_scratch(as_work(tile[:5] + (first,) + tile[6:]), sizes[0])
    return work


@triton.jit
def spread_scratch(work: Work, heads: tl.tensor) -> Work:
    """A list for the backward pass counts the scratch rows of one head."""
    return as_work(work[:8] + (work.scratch.to(tl.int64) * heads,))


@triton.jit
def scratch_row(work: Work, head: tl.tensor, queries: tl.tensor) -> tl.tensor:
    """That of a head's first query, in a request with this many."""
    return work.scratch + tl.cast(head, tl.int64) * padded_length(queries)


@triton.jit
def padded_length(queries: tl.tensor) -> tl.tensor:
    return tl.cdiv(queries, BACKWARD_ROWS) * BACKWARD_ROWS


@triton.jit
def count_head_tiles(heads: tl.tensor, group: tl.tensor, PACK: tl.constexpr) -> tl.tensor:
    return heads if PACK == 1 else heads // group * tl.cdiv(group, PACK)


@triton.jit
def tile_heads(work: Work, group: tl.tensor, PACK: tl.constexpr) -> tl.tuple:
    """The key/value head, and the first query head."""
    tiles_a_group = tl.cdiv(group, PACK)
    kv_head = work.head // tiles_a_group
    head = work.head if PACK == 1 else kv_head * group + work.head % tiles_a_group * PACK
    return kv_head, head


@triton.jit
def tile_rows(
    work: Work,
    group: tl.tensor,
    first: tl.tensor,
    offsets: tl.tensor,
    PACK: tl.constexpr,
) -> tl.tuple:
    """Each row's head and query, and whether there is such a row."""
    queries_a_head: tl.constexpr = offsets.shape[0] // PACK
    if PACK == 1:
        heads, queries = work.head, first + offsets
        valid = queries < work.rows
    else:
        kv_head, head = tile_heads(work, group, PACK)
        heads, queries = head + offsets // queries_a_head, first + offsets % queries_a_head
        valid = (queries < work.rows) & (heads < (kv_head + 1) * group)
    return heads, queries, valid


@triton.jit
def split_blocks(work: Work, band: Band, QUERIES: tl.constexpr, BLOCK: tl.constexpr) -> tl.tuple:
    """The key blocks [begin, end) of this split of a tile."""
    last = tl.minimum(work.first + QUERIES, work.rows) - 1
    begin, _, _, end = column_blocks(band, work.first, last, BLOCK)
    count = end - begin
    return begin + count * work.split // work.splits, begin + count * (
        work.split + 1
    ) // work.splits
