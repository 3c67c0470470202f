"""Peak memory of a call, and poison for the memory that it will be given."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import torch
from torch.autograd.profiler import profile

from attnbench.core.case import Device
from attnbench.core.implementation import Call

POISON = 0xFF  # all bits set is NaN in every floating-point type
LARGEST_SMALL_BLOCK = 2**20  # a larger request is served from another pool
M_PERTURB = -6  # glibc's option to fill each new allocation with the complement of a byte


def peak_bytes(call: Call, device: Device) -> int:
    """The most that torch held during the call beyond what it held before."""
    if device == "cpu":
        with profile(profile_memory=True) as trace:
            call()
        assert trace.kineto_results
        events = [event for event in trace.kineto_results.events() if event.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return int(max(accumulate((event.nbytes() for event in events), initial=0)))
    before = held_bytes(device)
    torch.cuda.reset_peak_memory_stats()
    call()
    return _requested("peak") - before


def held_bytes(device: Device) -> int:
    return _requested("current") if device == "cuda" else 0


def device_bytes(device: Device) -> int:
    if device == "cuda":
        return int(torch.cuda.get_device_properties().total_memory)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def leave_room(device: Device) -> None:
    """For the judge, if this worker's cache takes up much of the card."""
    if device == "cuda" and torch.cuda.memory_reserved() > device_bytes(device) / 2:
        torch.cuda.empty_cache()


def _requested(statistic: str) -> int:
    # Requested, not allocated: how far the allocator rounds up depends on the cases before.
    return int(torch.cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"][statistic])


@contextmanager
def poisoned(device: Device) -> Iterator[None]:
    """Within, new tensors hold NaN, so that an output that is not written cannot pass."""
    if device == "cuda":
        _poison_cached_blocks()
        yield
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    mallopt(M_PERTURB, 0x100 | (POISON ^ 0xFF))  # the ninth bit switches it on
    try:
        yield
    finally:
        mallopt(M_PERTURB, 0)


def _poison_cached_blocks() -> None:
    """The call has run before, so all that it asks for lies free in torch's cache."""
    stream = torch.cuda.current_stream().cuda_stream
    sizes = []
    for segment in torch.cuda.memory_snapshot():
        if segment["stream"] != stream or segment["segment_pool_id"] != (0, 0):
            continue
        for size in (b["size"] for b in segment["blocks"] if b["state"] == "inactive"):
            if segment["segment_type"] == "small" and size > LARGEST_SMALL_BLOCK:
                sizes += [LARGEST_SMALL_BLOCK, size - LARGEST_SMALL_BLOCK]
            else:
                sizes.append(size)
    sizes.sort(reverse=True)
    # Held together, or each would get the block that the one before gave back.
    held = [torch.full((size,), POISON, dtype=torch.uint8, device="cuda") for size in sizes]
    del held
    torch.cuda.synchronize()
