"""Loads the queries of a tile that holds all of a group's heads, when those are no power of two.

Triton's TMA blocks are powers of two, so each warp group loads its own rows.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from attnkernels.common.work import Work, tile_rows
from attnkernels.compat import barrier
from attnkernels.hopper.fragments import publish
from attnkernels.hopper.ring import Ring, place
from attnkernels.hopper.stores import row_starts


@gluon.constexpr_function
def _in_runs(columns: int) -> gl.BlockedLayout:
    lanes = min(columns // 8, 8)
    return gl.BlockedLayout([1, 8], [32 // lanes, lanes], [4, 1], [1, 0])


@gluon.jit
def gather_queries(
    ring: Ring,
    count: gl.tensor,
    q: gl.tuple,
    work: Work,
    group: gl.tensor,
    first: gl.tensor,
    C: gl.constexpr,
) -> None:
    parts = ()
    for part in gl.static_range(len(ring.slots)):
        parts += (_load(q, work, group, first, part * C.dim, ring.slots[part].shape[2], C),)
    index, _ = place(ring, count)
    barrier()  # until every warp is done with the last tile's queries
    for part in gl.static_range(len(parts)):
        publish(ring.slots[part].index(index), parts[part])
    mbarrier.arrive(ring.full.index(index))


@gluon.jit
def _load(
    q: gl.tuple,
    work: Work,
    group: gl.tensor,
    first: gl.tensor,
    FIRST_COLUMN: gl.constexpr,
    COLUMNS: gl.constexpr,
    C: gl.constexpr,
) -> gl.tensor:
    offsets = gl.arange(0, C.rows, gl.SliceLayout(1, _in_runs(COLUMNS)))
    columns = FIRST_COLUMN + gl.arange(0, COLUMNS, gl.SliceLayout(0, _in_runs(COLUMNS)))[None, :]
    heads, queries, valid = tile_rows(work, group, first, offsets, C.pack)
    starts = row_starts(q, work.row_batch, heads, queries)
    return gl.load(starts[:, None] + columns, valid[:, None] & (columns < C.head_dim), 0.0)
