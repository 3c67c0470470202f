"""How a persistent block takes pieces of work, each as soon as it has room for one.

The warp that loads takes them, and passes them on to the warp groups through a ring.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from attnkernels.common.work import FIELDS, PIECES, RECORD, Work, as_work
from attnkernels.compat import barrier
from attnkernels.hopper.fragments import agreed
from attnkernels.hopper.ring import Ring, await_free, new_barriers, release, take
from attnkernels.hopper.schedule import draw_ticket


@gluon.jit
def new_queue(READERS: gl.constexpr) -> Ring:
    records = gl.allocate_shared_memory(
        gl.int32, [2, RECORD], gl.SwizzledSharedLayout(1, 1, 1, [0])
    )
    return Ring((records,), new_barriers(2, 1), new_barriers(2, READERS))


@gluon.jit
def pass_on(queue: Ring, step: gl.tensor, numbers: gl.tuple) -> gl.tuple:
    """The loading warp's numbers. Those of the warp groups only say how many there are."""
    if gl.num_warps() == 1:
        record = gl.zeros_like(_fields())
        for field in gl.static_range(len(numbers)):
            record = gl.where(_fields() == field, numbers[field], record)
        passed = _read(_post(queue, step, record), len(numbers))
    else:
        passed = _receive(queue, step, len(numbers))
    return passed


@gluon.jit
def pass_work(queue: Ring, taken: gl.tensor, step: gl.tensor, work_list: gl.tensor) -> Work:
    if gl.num_warps() == 1:
        index, fields = draw_ticket(taken, step), _fields()
        listed = (index < gl.load(work_list + PIECES)) & (fields < FIELDS)
        record = gl.load(work_list + (index.to(gl.int64) + 1) * RECORD + fields, listed, 0)
        work = _read(_post(queue, step, record), FIELDS)
    else:
        work = _receive(queue, step, FIELDS)
    return as_work(work)


@gluon.jit
def _fields() -> gl.tensor:
    return gl.arange(0, RECORD, gl.BlockedLayout([1], [32], [1], [0]))


@gluon.jit
def _post(queue: Ring, step: gl.tensor, record: gl.tensor) -> gl.shared_memory_descriptor:
    index = await_free(queue, step)
    slot = queue.slots[0].index(index)
    slot.store(record)
    barrier()
    mbarrier.arrive(queue.full.index(index))
    return slot


@gluon.jit
def _receive(queue: Ring, step: gl.tensor, COUNT: gl.constexpr) -> gl.tuple:
    fields = _read(take(queue, step)[0], COUNT)
    barrier()
    release(queue, step)
    return fields


@gluon.jit
def _read(slot: gl.shared_memory_descriptor, COUNT: gl.constexpr) -> gl.tuple:
    layout: gl.constexpr = _whole_in_each_thread(gl.num_warps())
    record, fields = slot.load(layout), ()
    for field in gl.static_range(COUNT):
        fields += (agreed(gl.sum(gl.where(gl.arange(0, RECORD, layout) == field, record, 0), 0)),)
    return fields


@gluon.constexpr_function
def _whole_in_each_thread(warps: int) -> Any:
    return gl.BlockedLayout([RECORD.value], [32], [warps], [0])
