"""A ring of shared-memory slots that TMA fills and warp groups read.

Both sides count the tiles that have passed. A count gives the slot and its barriers' phase.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from attnkernels.compat import reinterpret, tma_load
from attnkernels.hopper.fragments import Descriptor, Shared, opaque, shared_layout
from attnkernels.hopper.turns import BARRIERS_A_RING, arrive_at, wait_at
from attnkernels.operands import WINDOW

END = gl.constexpr(WINDOW)


class Ring(NamedTuple):
    slots: Any  # for each part of the head
    full: Any
    free: Any  # mbarriers, or the first named barrier and the threads that meet at each


class Sequence(NamedTuple):
    """One head of one request."""

    batch: Any
    head: Any
    length: Any


@gluon.jit
def new_barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> Shared:
    barriers = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(COUNT):
        mbarrier.init(barriers.index(index), count=ARRIVALS)
    return barriers


@gluon.jit
def new_slots(
    dtype: gl.constexpr, COUNT: gl.constexpr, ROWS: gl.constexpr, COLUMNS: gl.constexpr
) -> Shared:
    layout: gl.constexpr = shared_layout(COLUMNS, dtype.primitive_bitwidth, 2)
    return gl.allocate_shared_memory(dtype, [COUNT, ROWS, COLUMNS], layout)


@gluon.jit
def new_ring(
    dtype: gl.constexpr,
    SLOTS: gl.constexpr,
    READERS: gl.constexpr,
    ROWS: gl.constexpr,
    DIM: gl.constexpr,
    REST: gl.constexpr,
    NAMED: gl.constexpr = None,
) -> Ring:
    slots = (new_slots(dtype, SLOTS, ROWS, DIM),)
    if REST:
        slots += (new_slots(dtype, SLOTS, ROWS, REST),)
    if NAMED is not None and SLOTS <= BARRIERS_A_RING:
        free = (NAMED, 128 * READERS + 32)
    else:
        free = new_barriers(SLOTS, READERS)
    return Ring(slots, new_barriers(SLOTS, 1), free)


@gluon.jit
def place(ring: Ring, count: gl.tensor) -> gl.tuple:
    """The slot's index and phase."""
    size: gl.constexpr = ring.full.shape[0]
    # Else LLVM keeps each address that follows from it in a register of its own.
    unsigned = opaque(count).to(gl.uint32)
    return (unsigned % size).to(gl.int32), (unsigned // size & 1).to(gl.int32)


@gluon.jit
def await_free(ring: Ring, count: gl.tensor) -> gl.tensor:
    index, phase = place(ring, count)
    if isinstance(ring.free, gl.tuple):
        if count >= ring.full.shape[0]:
            wait_at(ring.free[0] + index, ring.free[1])
    else:
        mbarrier.wait(ring.free.index(index), phase ^ 1)
    return index


@gluon.jit
def claim(ring: Ring, count: gl.tensor, MORE_BYTES: gl.constexpr = 0) -> gl.tensor:
    """Waits for a slot to be free, and announces the bytes that will fill it."""
    first: gl.constexpr = ring.slots[0].shape
    columns: gl.constexpr = first[2] + (ring.slots[1].shape[2] if len(ring.slots) > 1 else 0)
    size: gl.constexpr = first[1] * columns * ring.slots[0].dtype.primitive_bitwidth // 8
    index = await_free(ring, count)
    mbarrier.expect(ring.full.index(index), size + MORE_BYTES)
    return index


@gluon.jit
def corner(sequence: Sequence, row: gl.tensor, column: gl.tensor, PACKED: gl.constexpr) -> gl.tuple:
    """A block's coordinates. `operands.py` explains those of a packed tensor."""
    batch, head, length = sequence
    if PACKED:
        where = (END, batch + length, head, END - length + row, column)
    else:
        where = (batch, head, row, column)
    return where


@gluon.jit
def as_block(matrix: Shared, descriptor: Descriptor) -> Shared:
    return reinterpret(matrix, descriptor.block_shape, descriptor.layout)


@gluon.jit
def fill(
    ring: Ring,
    count: gl.tensor,
    descriptors: gl.tuple,
    sequence: Sequence,
    row: gl.tensor,
    PACKED: gl.constexpr,
    MORE_BYTES: gl.constexpr = 0,
    PIECE: gl.constexpr = 0,  # of the head, if a slot holds only one
) -> gl.tensor:
    index = claim(ring, count, MORE_BYTES)
    for part in gl.static_range(len(descriptors)):
        where = corner(sequence, row, (PIECE + part) * ring.slots[0].shape[2], PACKED)
        block = as_block(ring.slots[part].index(index), descriptors[part])
        tma_load(descriptors[part], where, ring.full.index(index), block)
    return index


@gluon.jit
def take(ring: Ring, count: gl.tensor) -> gl.tuple:
    """Waits for a slot to be full, and gives its parts."""
    index, phase = place(ring, count)
    mbarrier.wait(ring.full.index(index), phase)
    return [slots.index(index) for slots in ring.slots]


@gluon.jit
def keep_order(ring: Ring, count: gl.tensor) -> None:
    """Waits again for a slot that is already taken, which ends the basic block.

    Otherwise ptxas hoists the next wait for a product above the exponentials before it, and the
    two no longer overlap.
    """
    take(ring, count)


@gluon.jit
def slot_of(ring: Ring, count: gl.tensor) -> gl.tuple:
    index, _ = place(ring, count)
    return [slots.index(index) for slots in ring.slots]


@gluon.jit
def release(ring: Ring, count: gl.tensor) -> None:
    index, _ = place(ring, count)
    if isinstance(ring.free, gl.tuple):
        arrive_at(ring.free[0] + index, ring.free[1])
    else:
        mbarrier.arrive(ring.free.index(index))
