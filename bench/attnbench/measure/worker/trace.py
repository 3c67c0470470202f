"""Finds each timed call in a CUPTI trace, and notices when records are missing from it."""

import json
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from torch._C._autograd import DeviceType

from attnbench.core.results import Kernel

DELAY_KERNEL = "spin_kernel"  # of torch.cuda._sleep
_KERNEL_LAUNCH = re.compile(r"cu(da)?Launch(Cooperative)?Kernel")


class Launch(NamedTuple):
    name: str
    seconds: float


def split_into_calls(records: Sequence[Any], calls: int) -> list[list[Any]] | None:
    """Each call's work on the GPU, or None if the trace is not whole.

    Four stretches recur: a mark, our own work, a flush or a mark, and the delay kernel with the
    call. Marks and flushes are on a stream of their own. The first two stretches also end it.
    """
    work = [record for record in records if record.device_type() == DeviceType.CUDA]
    work.sort(key=lambda record: record.correlation_id())  # the order of launching
    # CUPTI gives times of 0 to a kernel that it had no room to time.
    if not all(0 < record.start_ns() <= record.end_ns() for record in work):
        return None

    by_stream = groupby(work, lambda r: r.device_resource_id() == work[0].device_resource_id())
    stretches = [list(stretch) for _, stretch in by_stream]
    marks, flushes, delayed = stretches[::4], stretches[2::4], stretches[3::4]
    if len(stretches) != 4 * calls + 2 or len({len(flush) for flush in flushes}) > 1:
        return None
    if any(mark[1:] for mark in marks) or not all(
        DELAY_KERNEL in each[0].name() for each in delayed
    ):
        return None

    # A launch on the host and its kernel share an id. Between calls, a graph may be captured.
    on_host = [record for record in records if record.device_type() != DeviceType.CUDA]
    timed = [record.correlation_id() for stretch in delayed for record in stretch]
    ran = {record.correlation_id() for record in work}
    lost = [
        r.correlation_id()
        for r in on_host
        if r.correlation_id() not in ran and _KERNEL_LAUNCH.match(r.name())
    ]
    for flush, mark in zip(flushes, marks[1:], strict=True):
        if any(flush[0].correlation_id() < each < mark[0].correlation_id() for each in lost):
            return None

    # Calls may differ in what they launch, but only the host's records can show that they did.
    launches = {record.correlation_id() for record in on_host if record.name().startswith("cu")}
    is_accounted_for = len(set(timed)) == len(timed) and launches.issuperset(timed)
    if len({len(stretch) for stretch in delayed}) > 1 and not is_accounted_for:
        return None
    return [stretch[1:] for stretch in delayed]


def launches_of(work: Sequence[Any]) -> list[Launch]:
    """Time that kernels share goes to the first to start: a later one may only be waiting."""
    own, busy_until = {}, 0
    for at, record in sorted(enumerate(work), key=lambda pair: pair[1].start_ns()):
        own[at] = max(record.end_ns() - max(record.start_ns(), busy_until), 0)
        busy_until = max(busy_until, record.end_ns())
    return [Launch(record.name(), own[at] / 1e9) for at, record in enumerate(work)]


def kernel_resources(trace: Any) -> dict[str, Kernel]:
    """What CUPTI knows of any kernel, which torch tells only in an exported trace."""
    with TemporaryDirectory(prefix="attnbench-") as scratch:
        path = Path(scratch, "trace.json")
        try:
            trace.export_chrome_trace(str(path))
            events = json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]
        except (OSError, RuntimeError, ValueError):  # the times stand without it
            return {}
    return {
        event["name"]: Kernel(
            name=event["name"],
            registers=event["args"].get("registers per thread"),
            shared_bytes=event["args"].get("shared memory"),
        )
        for event in events
        if event.get("cat") == "kernel"
    }


def span_seconds(work: Sequence[Any]) -> float:
    start = min(record.start_ns() for record in work)
    return float(max(record.end_ns() for record in work) - start) / 1e9
