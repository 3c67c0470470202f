"""How a persistent block takes pieces from a work list, each as soon as it has room for one.

The warp that loads takes them, and passes them on to the warp groups through a ring.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from attnkernels.common.work import FIELDS, PIECES, RECORD, TAKEN, Work, as_work
from attnkernels.compat import barrier
from attnkernels.hopper.ring import Ring, await_free, new_barriers, release, take


@gluon.jit
def new_queue(READERS: gl.constexpr) -> Ring:
    records = gl.allocate_shared_memory(
        gl.int32, [2, RECORD], gl.SwizzledSharedLayout(1, 1, 1, [0])
    )
    return Ring((records,), new_barriers(2, 1), new_barriers(2, READERS))


@gluon.jit
def pass_work(source: gl.tuple, step: gl.tensor) -> Work:
    """`source` starts with the queue and the list."""
    if gl.num_warps() == 1:
        work = _post(source[0], source[1], step)
    else:
        work = _receive(source[0], step)
    return work


@gluon.jit
def is_left(work: Work, source: gl.tuple, step: gl.tensor, C: gl.constexpr) -> gl.tensor:
    """In a dense batch, `source` starts with this block's number of steps."""
    return work.rows > 0 if C.packed else step < source[0]


@gluon.jit
def _post(queue: Ring, work_list: gl.tensor, step: gl.tensor) -> Work:
    index = gl.program_id(0)
    if step > 0:
        index = gl.num_programs(0) + gl.atomic_add(work_list + TAKEN, 1, sem="relaxed")
    fields = gl.arange(0, RECORD, gl.BlockedLayout([1], [32], [1], [0]))
    listed = (index < gl.load(work_list + PIECES)) & (fields < FIELDS)
    record = gl.load(work_list + (index.to(gl.int64) + 1) * RECORD + fields, listed, 0)
    slot = await_free(queue, step)
    queue.slots[0].index(slot).store(record)
    barrier()
    mbarrier.arrive(queue.full.index(slot))
    return _read(queue.slots[0].index(slot))


@gluon.jit
def _receive(queue: Ring, step: gl.tensor) -> Work:
    work = _read(take(queue, step)[0])
    barrier()
    release(queue, step)
    return work


@gluon.jit
def _read(slot: gl.shared_memory_descriptor) -> Work:
    layout: gl.constexpr = _whole_in_each_thread(gl.num_warps())
    record, fields = slot.load(layout), ()
    # Only so does ptxas know that all lanes agree, and use the registers that they share.
    code: gl.constexpr = "shfl.sync.idx.b32 $0, $1, 0, 31, -1;"
    for field in gl.static_range(FIELDS):
        value = gl.sum(gl.where(gl.arange(0, RECORD, layout) == field, record, 0), 0)
        fields += (gl.inline_asm_elementwise(code, "=r,r", [value], gl.int32, False, 1),)
    return as_work(fields)


@gluon.constexpr_function
def _whole_in_each_thread(warps: int) -> Any:
    return gl.BlockedLayout([RECORD.value], [32], [warps], [0])
