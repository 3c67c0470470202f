"""The records' format, and which line stands."""

import json
from dataclasses import fields, replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attnbench.core.implementation import Implementation
from attnbench.core.results import Conditions, Kernel, Measurement, Seen
from attnbench.operators.softmax.case import Case
from attnbench.store.files import RecordWriter
from attnbench.store.packing import kernel_key, pack, unpack
from attnbench.store.recorder import Recorder
from attnbench.store.records import decode, encode
from attnbench.sweep.model import Job
from history.made_up import tiling
from support import read_results

# Never regenerate this: it stands for what users have stored.
(VERSION_1,) = read_results(Path(__file__).with_name("records-v1"), pytest.fail)
RUN = replace(VERSION_1.runs[0], shard=None)
FLASH, NAIVE, SDPA = VERSION_1.results.values()


def taking(seconds, outcome=FLASH):
    return replace(outcome, samples=(seconds,))


def measured(result):
    return Measurement(**{each.name: getattr(result, each.name) for each in fields(Measurement)})


def standing(results, warn=pytest.fail):
    (stored,) = read_results(results, warn)
    return [outcome.seconds for outcome in stored.results.values()]


def test_version_1_still_opens():
    assert (VERSION_1.machine, VERSION_1.commit.date) == ("box-Example-GPU", 1767222000)
    assert VERSION_1.environment_name == "py3.12-torch2.11.0-triton3.6.0-driver580.1"
    assert (RUN.environment.cudnn, RUN.ceilings["cuda"].flops_per_second) == (
        "9.19",
        {"bf16": 8e14},
    )
    sizes = {"batch": 4, "heads": 16, "kv_heads": 4, "seq_len": 4096, "kv_len": 8192}
    options = {"head_dim": 128, "causal": True, "window": 512, "knobs": (("block_m", 64),)}
    assert FLASH.case == Case(impl="flash", device="cuda", dtype="bf16", **sizes, **options)
    assert measured(FLASH) == Measurement(
        status="ok",
        timer="cupti",
        samples=pytest.approx((0.99e-3, 1e-3, 1.025e-3)),
        host_seconds=30e-6,
        peak_bytes=2**26,
        backend="hopper",
        kernels=(
            Kernel(
                name="forward",
                registers=168,
                spills=0,
                shared_bytes=196608,
                autotuned="BLOCK_M: 128",
            ),
        ),
        conditions=Conditions(
            sm_mhz=1700,
            max_sm_mhz=1980,
            memory_mhz=2600,
            throttled=("power cap",),
            other_processes=1,
        ),
    )
    assert (FLASH.flops_per_second, FLASH.bytes_per_second) == pytest.approx((5e14, 2.5e11))
    assert measured(NAIVE) == Measurement(status="oom", reason="out of memory")
    assert (SDPA.case.device, VERSION_1.quick) == ("cpu", {("cpu", SDPA.case.id)})
    assert VERSION_1.counters["prefill", FLASH.case.id].l2_bytes == 3e9


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    samples=st.lists(st.floats(1e-6, 10), min_size=1, max_size=9),
    knob=st.booleans() | st.integers(-9, 2**40) | st.floats(0, 9) | st.text(max_size=9),
    reason=st.text(),
    causal=st.booleans(),
    times=st.lists(st.sampled_from([None, 1.25e-6, 0.003]), max_size=3),
)
def test_an_outcome_survives_its_line(samples, knob, reason, causal, times):
    case = replace(NAIVE.case, causal=causal, knobs=(("causal_first", knob),))
    kernels = tuple(Kernel(name=f"k{n}", launches=2, seconds=each) for n, each in enumerate(times))
    outcome = replace(FLASH, case=case, samples=tuple(samples), reason=reason, kernels=kernels)
    line = encode(pack(outcome))
    found = unpack(decode(line), {kernel_key(kernel): kernel.untimed for kernel in kernels})

    assert line.count(b"\n") == 1 and found.case.id == case.id
    near = pytest.approx(tuple(samples), rel=1e-5, abs=outcome.seconds / 10_000)
    assert found == replace(outcome, samples=near)


@pytest.mark.parametrize("heads", [None, 1, 4])
def test_the_heads_in_a_tile_are_stored_where_they_are_known(heads):
    tiles = (tiling(heads=heads),)
    line = encode(pack(replace(NAIVE, tiles=tiles)))
    assert json.loads(line)["tiles"][0].get("heads") == heads
    assert unpack(decode(line), {}).tiles == tiles


def test_a_record_has_its_axes_and_what_a_mask_let_through():
    masked = replace(FLASH, seen=Seen(pairs=5, keys=3))
    line = encode(pack(masked))
    assert json.loads(line)["axes"] == {
        **{"impl": "flash", "pass": "forward", "dtype": "bf16", "batch": 4, "heads": 16},
        **{"kv_heads": 4, "seq_len": 4096, "kv_len": 8192, "head_dim": 128},
        **{"causal": True, "window": 512},
    }
    found = unpack(decode(line), {})
    assert (found.case, found.seen) == (masked.case, masked.seen)


def test_the_latest_full_measurement_stands(tmp_path):
    RecordWriter(tmp_path, "m", "e", RUN).add(taking(1))
    RecordWriter(tmp_path, "m", "e", replace(RUN, started=0)).add(taking(2))  # a clock set back
    assert standing(tmp_path) == [2]
    later = replace(RUN, started=RUN.started + 1, shard=(1, 1))
    RecordWriter(tmp_path, "m", "e", later).add(taking(3))
    RecordWriter(tmp_path, "m", "e", later).add(taking(4), quick=True)
    assert standing(tmp_path) == [3]


def test_a_missing_shard_is_named(tmp_path):
    for shard in ((2, 2), (1, 3), (3, 3)):
        RecordWriter(tmp_path, "m", "e", replace(RUN, started=shard[1], shard=shard)).add(FLASH)
    warnings = []
    (stored,) = read_results(tmp_path, warnings.append)
    assert stored.missing_shards == [2]
    assert warnings == ["01234567 on m: nothing yet from shards [2]"]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (b'{"version":1,"kind":"case","swe', "not JSON"),
        (b"\0\xff\0", "not JSON"),
        (b"[1]\n", "object"),
        (b'{"version":2,"kind":"case"}\n', "needs a newer attnbench"),
        (encode(pack(FLASH)).replace(b"0.001,", b"NaN,"), "finite"),
        (encode(pack(FLASH)).replace(b"/B4-", b"/B?-"), "not a case's id"),
        (encode(pack(FLASH)).replace(b'"batch":4', b'"batch":5'), "its axes give"),
        (encode(pack(FLASH)).replace(b'"id":', b'"op":"later","id":'), "'later' needs a newer"),
        (encode(pack(FLASH)).replace(b'"ok"', b'"fine"'), "status: "),
    ],
)
def test_a_bad_line_is_named_and_costs_only_itself(tmp_path, damage, problem):
    writer = RecordWriter(tmp_path, "m", "e", RUN)
    writer.add(taking(1, SDPA))
    with writer.path.open("ab") as file:
        file.write(damage)
    writer.add(taking(2))
    warnings = []
    assert standing(tmp_path, warnings.append) == [1, 2]
    (warning,) = warnings
    assert f"{writer.path}: stepped over line 3" in warning and problem in warning


def test_what_later_releases_add_is_ignored(tmp_path):
    path = RecordWriter(tmp_path, "m", "e", RUN).path
    line = json.loads(encode(pack(taking(1)))) | {"joules": 3}
    with path.open("a") as file:
        print(json.dumps(line), '{"version":1,"kind":"power"}', sep="\n", file=file)
    assert standing(tmp_path) == [1]


def test_only_unchanged_cases_of_an_unfinished_run_resume(tmp_path):
    def recorder(quick=False):
        where = {"results_dir": tmp_path, "machine": "m", "commit_url": None, "shard": None}
        return Recorder(**where, quick=quick, warn=pytest.fail)

    def job(outcome, call="a:b"):
        return Job(sweep=outcome.sweep, case=outcome.case, implementation=Implementation(call=call))

    crashed = replace(SDPA, **vars(Measurement(status="error", reason="killed")))
    jobs = [job(FLASH), job(NAIVE), job(crashed)]
    interrupted = recorder()
    interrupted.begin(RUN.commit, supervisor=None, jobs=[])
    for one, outcome in zip(jobs, (FLASH, NAIVE, crashed), strict=True):
        interrupted.add(one, outcome)

    assert not recorder().resumable(RUN.commit, [job(FLASH, call="a:changed")])
    assert not recorder(quick=True).resumable(RUN.commit, jobs)
    resuming = recorder()
    assert list(resuming.resumable(RUN.commit, jobs)) == [one.key for one in jobs[:2]]
    resuming.end()
    assert not recorder().resumable(RUN.commit, jobs)
