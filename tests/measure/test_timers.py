"""What device times must and must not depend on. Each compares two times from one card."""

import time
from functools import partial

import pytest
import torch
import triton
import triton.language as tl

from attnbench.measure.supervisor import Supervisor
from attnbench.measure.worker.timers import CuptiTimer, Turn
from measure.jobs import SUBJECT, job

pytestmark = pytest.mark.gpu

MEDIUM = {"batch": 4, "heads": 16, "seq_len": 2048}


@pytest.fixture(scope="module")
def supervisor():
    with Supervisor(SUBJECT) as supervisor:
        yield supervisor


def test_a_case_takes_as_long_after_idling_as_after_work(supervisor):
    case = job("sdpa", "cuda", **MEDIUM)
    supervisor.measure(case)
    time.sleep(2)
    first = supervisor.measure(case)
    supervisor.measure(job("sdpa", "cuda", heads=32, seq_len=16384))
    assert supervisor.measure(case).seconds == pytest.approx(first.seconds, rel=0.02)


@triton.jit
def note_multiprocessors(places):
    own = tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, is_pure=False, pack=1)
    tl.store(places + tl.program_id(0), own)


def test_no_one_placement_of_blocks_decides_a_time():
    blocks = torch.cuda.get_device_properties().multi_processor_count
    samples = torch.empty(64, blocks, dtype=torch.int32, device="cuda")
    calls = [partial(note_multiprocessors[(blocks,)], row, num_warps=32) for row in samples]
    calls[0]()
    CuptiTimer().time([Turn(lambda call=call: call) for call in calls], 100e-6)
    assert samples.unique(dim=0, return_counts=True)[1].max() < len(samples) / 2


def test_python_before_the_launch_is_host_time_and_not_device_time(supervisor):
    plain, slow = (
        supervisor.measure(job(name, "cuda", **MEDIUM)) for name in ("right", "dawdles_on_the_host")
    )
    assert slow.seconds == pytest.approx(plain.seconds, rel=0.02)
    assert slow.host_seconds > 200e-6 > plain.host_seconds


def test_the_profiler_does_not_add_to_host_time(supervisor, monkeypatch):
    def least_host_seconds(supervisor):
        return min(supervisor.measure(job("sdpa", "cuda")).host_seconds for _ in range(5))

    profiled = least_host_seconds(supervisor)
    monkeypatch.setenv("ATTNBENCH_TIMER", "events")
    with Supervisor(SUBJECT) as never_profiled:
        assert profiled < 1.25 * least_host_seconds(never_profiled)


def test_inputs_that_fit_in_l2_still_come_from_memory(supervisor):
    shape = {"heads": 32, "kv_heads": 8, "seq_len": 1, "kv_len": 4096, "head_dim": 128}
    case = job("flash", "cuda", **shape)
    achieved = case.result(supervisor.measure(case)).bytes_per_second
    assert achieved < supervisor.ceilings("cuda").bytes_per_second


def test_a_short_and_a_long_run_agree_or_throttling_is_flagged(supervisor):
    supervisor.load(job("sdpa", "cuda", heads=16, seq_len=16384, head_dim=128), seed=0)
    rounds = [supervisor.round() for _ in range(30)]
    supervisor.finish()
    early, late = (min(burst.samples) for burst in (rounds[0], rounds[-1]))
    assert late == pytest.approx(early, rel=0.02) or rounds[-1].conditions.throttled
    assert rounds[-1].conditions.sm_mhz > 0


def test_work_on_a_side_stream_is_timed_in_full(supervisor):
    measured = supervisor.measure(job("hides_on_a_side_stream", "cuda"))
    assert measured.timer == "cupti"
    assert measured.seconds > 4_000_000 / (1e6 * measured.conditions.max_sm_mhz) * 0.99


def test_a_module_may_touch_cuda_on_import(supervisor):
    assert supervisor.measure(job("touches_cuda:right", "cuda")).status == "ok"


def test_triton_kernels_come_with_their_resources(supervisor):
    [kernel] = supervisor.measure(job("flash-portable", "cuda", **MEDIUM)).kernels
    assert (kernel.name, kernel.spills) == ("portable_forward", 0)
    assert kernel.registers > 0 and kernel.shared_bytes > 0


def test_any_kernel_comes_with_its_time_and_its_registers(supervisor):
    measured = supervisor.measure(job("naive", "cuda", **MEDIUM))
    assert measured.figures["launches"] == sum(kernel.launches for kernel in measured.kernels) > 2
    assert sum(each.seconds for each in measured.kernels) == pytest.approx(
        measured.seconds, rel=0.05
    )
    assert any(kernel.registers for kernel in measured.kernels)


def test_a_warm_l2_speeds_up_a_decode_that_fits_in_it(supervisor):
    shape = {"heads": 32, "kv_heads": 8, "seq_len": 1, "kv_len": 4096, "head_dim": 128}
    cold, warm = (
        supervisor.measure(job("flash", "cuda", **shape, features=features))
        for features in ((), (("timing", "warm"),))
    )
    assert warm.seconds < cold.seconds


def test_the_fallback_timer_is_labelled_and_agrees(supervisor, monkeypatch):
    case = job("sdpa", "cuda", **MEDIUM)
    exact = supervisor.measure(case)
    monkeypatch.setenv("ATTNBENCH_TIMER", "events")
    with Supervisor(SUBJECT) as fallback:
        measured = fallback.measure(case)
    assert measured.timer == "events"
    assert measured.seconds == pytest.approx(exact.seconds, abs=10e-6, rel=0.02)
