"""CUPTI traces, made up in the form that torch gives them, with records taken away."""

import json
from itertools import combinations, count
from pathlib import Path
from types import SimpleNamespace

import pytest
from torch._C._autograd import DeviceType

from attnbench.core.results import CaseFailed, Kernel
from attnbench.measure.worker.ceilings import COPY_BYTES, measure_ceilings
from attnbench.measure.worker.launches import describe_kernels
from attnbench.measure.worker.timers import CuptiTimer
from attnbench.measure.worker.trace import (
    kernel_resources,
    launches_of,
    span_seconds,
    split_into_calls,
)

# (name, stream, µs)
BETWEEN = [("mark", 13, 1), ("fill", 7, 1)]
PREPARATION = [("fill", 13, 2), ("reduce", 13, 4), ("at::cuda::spin_kernel(long)", 7, 200)]
CALL = [("attend", 7, 170), ("combine", 21, 4)]


def record(name, device, number, stream=0, start=1, end=2):
    return SimpleNamespace(
        name=lambda: name,
        device_type=lambda: device,
        correlation_id=lambda: number,
        device_resource_id=lambda: stream,
        start_ns=lambda: start,
        end_ns=lambda: end,
    )


def trace(*calls):
    """The host's records, and the GPU's."""
    launches, work, numbers, now = [], [], count(1), 1000
    for stretch in [*(BETWEEN + PREPARATION + call for call in calls), BETWEEN]:
        for name, stream, microseconds in stretch:
            number, end = next(numbers), now + 1000 * microseconds
            launches.append(record("cuLaunchKernelEx", DeviceType.CPU, number))
            work.append(record(name, DeviceType.CUDA, number, stream, now, end))
            now = end
        launches.append(record("cudaDeviceSynchronize", DeviceType.CPU, next(numbers)))
    return launches, work


def timer_that_sees(*traces):
    timer, remaining = CuptiTimer.__new__(CuptiTimer), iter(traces)
    timer._trace = lambda *_: next(remaining, traces[-1])
    return timer


def test_calls_that_launch_different_kernels_are_timed_as_they_ran():
    launches, work = trace(CALL, CALL[:1])
    calls = split_into_calls([*reversed(work), *launches], 2)
    assert list(map(span_seconds, calls)) == pytest.approx([174e-6, 170e-6])


@pytest.mark.parametrize("calls", [1, 2])
def test_no_loss_of_kernels_changes_a_call(calls):
    launches, work = trace(*[CALL] * calls)
    whole = split_into_calls([*launches, *work], calls)
    assert [len(each) for each in whole] == [len(CALL)] * calls
    for size in range(max(len(work) - 6, 0), len(work)):
        for kept in combinations(work, size):
            found = split_into_calls([*launches, *kept], calls)
            assert found in (None, whole)


def test_a_lost_record_is_noticed_even_if_its_launch_is_lost_too():
    _, work = trace(CALL, CALL, CALL)
    assert len(split_into_calls(work, 3)) == 3
    for lost in range(len(work)):
        assert split_into_calls(work[:lost] + work[lost + 1 :], 3) is None
        assert split_into_calls(work[lost + 1 :], 3) is None


def test_a_kernel_without_times_spoils_the_trace():
    launches, work = trace(CALL)
    work[-1].start_ns = work[-1].end_ns = lambda: 0
    assert split_into_calls(launches + work, 1) is None


def test_a_spoilt_trace_is_taken_again_and_never_gives_a_time():
    launches, work = trace(CALL)
    spoilt = launches + work[:4] + work[5:]
    assert timer_that_sees(spoilt, launches + work).time([None], 0) == pytest.approx([174e-6])
    with pytest.raises(CaseFailed, match="lost records"):
        timer_that_sees(spoilt).time([None], 0)
    with pytest.raises(CaseFailed, match="no work on the GPU"):
        timer_that_sees(trace([])[1]).time([None], 0)


def test_each_kernel_has_its_launches_and_its_time_in_a_usual_call():
    twice, slow = [*CALL, CALL[1]], [("attend", 7, 900), ("stray", 7, 1)]
    launches, work = trace(twice, slow, twice)
    timer = timer_that_sees(launches + work)
    timer.time([None] * 3, 0)
    assert describe_kernels(timer.traced, {"attend": Kernel(name="attend", spills=3)}) == (
        Kernel(name="attend", spills=3, launches=1, seconds=170e-6),
        Kernel(name="combine", launches=2, seconds=8e-6),
    )


def test_time_that_kernels_share_counts_once():
    spans = {"waits": (12, 180), "attend": (10, 170), "beside": (20, 30), "after": (190, 195)}
    work = [record(name, DeviceType.CUDA, 0, 7, *span) for name, span in spans.items()]
    assert dict(launches_of(work)) == {"waits": 10e-9, "attend": 160e-9, "beside": 0, "after": 5e-9}


def test_any_kernels_registers_come_from_the_exported_trace():
    facts = {"registers per thread": 168, "shared memory": 1024}
    events = [{"cat": "kernel", "name": "cudnn", "args": facts}, {"ph": "M", "name": "process"}]

    def exporting(text):
        return SimpleNamespace(export_chrome_trace=lambda path: Path(path).write_text(text))

    assert kernel_resources(exporting(json.dumps({"traceEvents": events}))) == {
        "cudnn": Kernel(name="cudnn", registers=168, shared_bytes=1024)
    }
    assert kernel_resources(exporting('{"traceEvents": [')) == {}


def test_one_bad_sample_does_not_set_a_ceiling():
    timer = SimpleNamespace(time=lambda calls, _: [4e-6] + [174e-6] * (len(calls) - 1))
    ceilings = measure_ceilings("cpu", timer)
    assert ceilings.bytes_per_second == pytest.approx(2 * COPY_BYTES["cpu"] / 174e-6)
