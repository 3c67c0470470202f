"""Writes a warp group's rows: as output and lse, or as one split's partial results."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from attnkernels.common.blocks import by_row
from attnkernels.common.softmax import add_sink, load_sinks, log_sum_exp, reciprocal
from attnkernels.common.splits import TAIL, own_partials, store_shift_and_sum
from attnkernels.common.work import Work, tile_heads, tile_rows
from attnkernels.compat import barrier, tma_store
from attnkernels.hopper.fragments import Descriptor, Shared, new_accumulator, per_row, publish
from attnkernels.hopper.ring import Sequence, as_block, corner
from attnkernels.hopper.stores import row_starts, store_sums


class Outputs(NamedTuple):
    out: Any
    out_descriptor: Any  # where TMA can store, which is faster
    out_slots: Any
    lse: Any
    partials: Any
    sinks: Any
    scale: Any


@gluon.jit
def _store_by_tma(
    out: Descriptor, slot: Shared, values: gl.tensor, where: gl.tuple, C: gl.constexpr
) -> None:
    """Through a slot that may be half as wide as the head: at 256, no more fits."""
    width: gl.constexpr = slot.shape[1]
    if width == values.shape[1]:
        halves = (values,)
    else:
        halves = values.reshape([values.shape[0], 2, width]).permute(0, 2, 1).split()
    for index in gl.static_range(len(halves)):
        tma.store_wait(0)
        barrier()
        publish(slot, halves[index])
        tma_store(out, corner(where[0], where[1], index * width, C.packed), as_block(slot, out))


@gluon.jit
def store_tile(
    outputs: Outputs,
    work: Work,
    group: gl.tensor,
    first: gl.tensor,
    sums: gl.tuple,
    MEMBER: gl.constexpr,
    C: gl.constexpr,
    FIRST_COLUMN: gl.constexpr = 0,
) -> None:
    acc, m, l = sums
    offsets = gl.arange(0, C.rows, m.type.layout)
    heads, queries, valid = tile_rows(work, group, first, offsets, C.pack)
    carry = gl.zeros_like(l) + outputs.scale
    if outputs.sinks is not None:
        m, l, to_sink = add_sink(m, l, load_sinks(outputs.sinks, heads, valid), work.split)
        carry *= to_sink
    if outputs.partials is not None and work.splits > 1:
        partial = own_partials(outputs.partials, work, heads, queries, C.out_dim)
        store_sums(partial, valid, acc, carry, C.out_dim, FIRST_COLUMN)
        if FIRST_COLUMN == 0:
            tail = new_accumulator(C.rows, TAIL)
            columns = gl.arange(0, TAIL, gl.SliceLayout(0, tail.type.layout))[None, :]
            by_rows = [per_row(each, tail) for each in (partial, m, l, valid)]
            store_shift_and_sum(*by_rows, columns, C.out_dim)
    else:
        carry *= reciprocal(l)
        if outputs.out_descriptor is None:
            starts = row_starts(outputs.out, work.row_batch, heads, queries)
            store_sums(starts, valid, acc, carry, C.out_dim, FIRST_COLUMN)
        else:
            slot = outputs.out_slots.index(MEMBER)
            values = (acc[0] * per_row(carry, acc[0])).to(slot.dtype)
            own = Sequence(work.row_batch, tile_heads(work, group, C.pack)[1], work.rows)
            _store_by_tma(outputs.out_descriptor, slot, values, (own, first), C)
        if outputs.lse is not None and FIRST_COLUMN == 0:
            gl.store(by_row(outputs.lse, work.row_batch, heads, queries), log_sum_exp(m, l), valid)
