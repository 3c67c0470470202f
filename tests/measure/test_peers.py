"""The peers that need a library: absent, upgraded, refusing, and on a GPU that has them."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from attnbench.history.changes import analyse
from attnbench.history.load import load_history
from attnbench.measure.supervisor import Supervisor
from attnbench.measure.ways import each_way
from attnbench.operators.softmax.peers import BUILT_IN
from attnbench.project.subject import Subject
from attnbench.sweep.one_off import one_off_sweep
from history.made_up import outcome, record
from measure.jobs import job
from support import HAS_GPU

PEERS = [name for name, entry in BUILT_IN.items() if entry.library]

STAND_INS = {
    name: Path(__file__).with_name(f"{name}_stand_in.py").read_text() for name in ("fa2", "fa3")
}


@pytest.fixture(scope="module")
def with_stand_ins(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    files = {
        "flash_attn/__init__.py": "",
        "flash_attn/flash_attn_interface.py": STAND_INS["fa2"],
        "flash_attn_interface.py": STAND_INS["fa3"],
        "flash_attn-2.9.1.dist-info/METADATA": "Name: flash-attn\nVersion: 2.9.1\n",
    }
    for name, text in files.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch, Supervisor(Subject()) as supervisor:
        patch.setenv("PYTHONPATH", str(site))
        yield lambda impl="fa2", **fields: supervisor.measure(
            job(impl, dtype="bf16", **fields), quick=True
        )


def requests(notation, batch, seq_len, kv_len, **more):
    features = tuple(sorted({"requests": notation, **more}.items()))
    return {"batch": batch, "seq_len": seq_len, "kv_len": kv_len, "features": features}


@pytest.mark.parametrize(
    "fields",
    [
        {"window": 9, "pass_": "both", "features": (("scale", 0.3), ("softcap", 20.0))},
        {"features": (("score", "alibi"),)},
        {"seq_len": 1, "kv_len": 99, "kv_heads": 1},
        requests("q40_2q1s300", 3, 40, 300),
        requests("q40_2q1s300", 3, 40, 300, page_size=256),
        requests("q2s40_q2s300", 2, 2, 300, page_size=256),
    ],
)
def test_a_peer_is_called_through_its_public_functions_and_its_version_recorded(
    with_stand_ins, fields
):
    measured = with_stand_ins(**fields)
    assert (measured.status, measured.reason, measured.library) == ("ok", None, "flash-attn 2.9.1")


def test_what_a_peer_refuses_is_a_skip_and_what_breaks_it_an_error(with_stand_ins):
    assert with_stand_ins(features=(("sinks", True),)).reason == "fa2 does not support sinks"
    assert "multiple of 256" in with_stand_ins(features=(("page_size", 16),)).reason
    statuses = [with_stand_ins(features=(("softcap", cap),)).status for cap in (13.0, 14.0)]
    assert statuses == ["skipped", "error"]


@pytest.mark.skipif(HAS_GPU, reason="a GPU box may have them")
@pytest.mark.parametrize("impl", [name for name in PEERS if name not in STAND_INS])
def test_an_absent_peer_is_a_skip_that_says_so(with_stand_ins, impl):
    measured = with_stand_ins(impl)
    assert measured.status == "skipped"
    assert measured.reason == f"{BUILT_IN[impl].library.module} is not installed"


def test_an_upgrade_is_marked_in_that_peers_history_and_excuses_no_other(tmp_path):
    for number in range(6):
        seconds, version = (1e-3, "4.0") if number < 3 else (2e-3, "4.1")
        peer = outcome(seconds, impl="fa4", library=f"flash-attn-4 {version}")
        record(tmp_path, number, peer, outcome(seconds), outcome(seconds, impl="fa3", n=2048))
    (machine,) = load_history(tmp_path).machines
    found = {
        machine.tracks[change.track].benchmark.case.impl: (change.cause, change.note)
        for change in analyse(machine).changes
    }
    # This fa3 has no library, so it is a user's own entry, or its makers' own source.
    assert found == {
        "fa4": ("environment", "flash-attn-4 4.0 → 4.1"),
        "flash": ("code", ""),
        "fa3": ("code", ""),
    }


@pytest.mark.parametrize(
    ("softcap", "knobs", "status", "way"),
    [
        (20.0, (), "ok", "unsplit"),
        (21.0, (), "ok", "split"),
        (22.0, (), "ok", "unsplit"),  # the faster one is wrong
        (23.0, (), "wrong", None),  # which the other's refusal must not hide
        (20.0, (("way", "split"),), "ok", "split"),
        (20.0, (("way", "planned"),), "skipped", None),
    ],
)
def test_a_peer_runs_in_its_fastest_right_way_unless_one_is_named(
    with_stand_ins, softcap, knobs, status, way
):
    fields = requests("q40_2q1s300", 3, 40, 300, softcap=softcap)
    measured = with_stand_ins("fa3", knobs=knobs, **fields)
    assert (measured.status, measured.backend) == (status, way), measured.reason


def flashinfer_jobs(axes, device="cpu"):
    usual = {"impl": "flashinfer", "device": device, "dtype": "bf16", "causal": "true"}
    usual |= {"heads": 8, "kv_heads": 2, "d": 128}
    given = dict(word.split("=") for word in axes.split())
    return one_off_sweep(list((usual | given).items()), has_gpu=HAS_GPU).jobs


FLASHINFER_WAYS = {
    "requests=4q1s2k": "xqa tensor-cores cuda-cores",
    "requests=4q1s777": "tensor-cores cuda-cores",  # no size of page divides it
    "requests=4q4s777 page_size=16": "xqa tensor-cores",
    "requests=q256_4q1s2k": "xqa tensor-cores cuda-cores prefill batch-attention",
    "requests=q1s50_q300_q1s50": "prefill batch-attention",
    "requests=q1s50_q1s90 page_size=16 sinks=true": "xqa tensor-cores",
    "requests=4q1s2k page_size=16 d=512": "xqa tensor-cores cuda-cores",
    "requests=q300s500 dtype=fp8": "prefill",
    "N=1 kv_len=640 d=576 head_dim_v=512 kv_heads=1 latent=true kv_dtype=fp8": "mla",
}


@pytest.mark.parametrize(("axes", "ways"), FLASHINFER_WAYS.items())
def test_flashinfer_is_offered_each_kernel_that_suits_the_batch(axes, ways):
    (planned,) = flashinfer_jobs(axes)
    assert [each.implementation.kwargs["way"] for each in each_way(planned)] == ways.split()


@pytest.mark.gpu
@pytest.mark.skipif(not find_spec("flashinfer"), reason="needs FlashInfer")
@pytest.mark.parametrize("axes", FLASHINFER_WAYS)
def test_each_of_flashinfers_ways_is_right(axes):
    with Supervisor(Subject()) as supervisor:
        for way in each_way(*flashinfer_jobs(f"{axes} timeout=1200", "cuda")):
            assert supervisor.measure(way, quick=True).reason is None


@pytest.mark.parametrize(
    ("fields", "dense_mask"),
    [
        ({}, False),
        ({"window": 9}, True),
        ({"window": 64}, False),  # it hides nothing
        ({"window": 9, "seq_len": 1, "kv_len": 99, "pass_": "both"}, False),
        ({"window": 9, "seq_len": 5, "kv_len": 99}, True),
        ({"features": (("score", "alibi"),)}, True),
        ({"features": (("score", "bias"),), "causal": False}, False),
        ({"features": (("score", "bias"),), "causal": True}, True),
    ],
)
def test_sdpa_says_when_it_had_to_be_given_a_dense_mask(with_stand_ins, fields, dense_mask):
    measured = with_stand_ins("sdpa", **fields)
    assert (measured.status, measured.dense_mask) == ("ok", dense_mask)


@pytest.mark.gpu
@pytest.mark.parametrize("fields", [{}, {"causal": False}, {"window": 9, "pass_": "both"}])
def test_sdpa_takes_a_packed_batch_through_varlen(with_stand_ins, fields):
    batch = requests("q40_2q1s300", 3, 40, 300)
    measured = with_stand_ins("sdpa", device="cuda", kv_heads=1, **batch, **fields)
    assert (measured.status, measured.backend, measured.dense_mask) == ("ok", "varlen", False)
