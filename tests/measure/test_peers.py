"""The peers that need a library: absent, upgraded, refusing, and on a GPU that has them."""

from pathlib import Path

import pytest

from attnbench.history.changes import analyse
from attnbench.history.load import load_history
from attnbench.implementations import BUILT_IN
from attnbench.measure.subject import Subject
from attnbench.measure.supervisor import Supervisor
from history.made_up import outcome, record
from measure.jobs import job
from support import HAS_GPU

PEERS = [name for name, entry in BUILT_IN.items() if entry.library]

STAND_IN = Path(__file__).with_name("fa2_stand_in.py").read_text()


@pytest.fixture(scope="module")
def with_fa2(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    files = {
        "flash_attn/__init__.py": "",
        "flash_attn/flash_attn_interface.py": STAND_IN,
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
def test_a_peer_is_called_through_its_public_functions_and_its_version_recorded(with_fa2, fields):
    measured = with_fa2(**fields)
    assert (measured.status, measured.reason, measured.library) == ("ok", None, "flash-attn 2.9.1")


def test_what_a_peer_refuses_is_a_skip_and_what_breaks_it_an_error(with_fa2):
    assert with_fa2(features=(("sinks", True),)).reason == "fa2 does not support sinks"
    assert "multiple of 256" in with_fa2(features=(("page_size", 16),)).reason
    statuses = [with_fa2(features=(("softcap", cap),)).status for cap in (13.0, 14.0)]
    assert statuses == ["skipped", "error"]


@pytest.mark.skipif(HAS_GPU, reason="a GPU box may have them")
@pytest.mark.parametrize("impl", [name for name in PEERS if name != "fa2"])
def test_an_absent_peer_is_a_skip_that_says_so(with_fa2, impl):
    measured = with_fa2(impl)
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
