"""No wrong kernel gets a time, and no case's result depends on its neighbours."""

import re
from dataclasses import replace

import pytest

from attnbench.core.implementation import Implementation
from attnbench.measure.supervisor import Supervisor
from attnbench.operators.softmax.parts import sample_parts
from measure.jobs import SUBJECT, job

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# Too large to be its own sample, which here leaves out head 1.
LARGE = {"heads": 5, "seq_len": 32, "kv_len": 8200, "head_dim": 128, "causal": False}


@pytest.fixture(scope="module")
def measure():
    def measure(name, device="cpu", entry=None, **fields):
        form = "prepare" if name.startswith(("computes", "copies")) else "call"
        own = Implementation(**{form: f"subtle:{name}"}, **entry or {})
        return supervisor.measure(
            replace(job(name, device, **fields), implementation=own), quick=True
        )

    with Supervisor(SUBJECT) as supervisor:
        measure.supervisor = supervisor
        yield measure


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kernel", "fields", "reason"),
    [
        ("zeroes_one_tile", LARGE, "^output is off by"),
        ("loses_one_tile_of_dk", {**LARGE, "pass_": "backward"}, "^dK is off by"),
        ("has_no_maximum", {"causal": False}, "large scores.*NaN.*`bounded_scores: true`"),
        ("clamps_the_scores", {"causal": False}, "large scores.*output is"),
        ("takes_the_first_keys_maximum", {"causal": False, "kv_len": 64, "seq_len": 1}, "large"),
        ("drops_the_last_key", {"seq_len": 1, "kv_len": 9000, "dtype": "bf16"}, "output is off"),
        ("leaves_its_padding_unmasked", {"seq_len": 1, "kv_len": 1023, "dtype": "bf16"}, "large"),
        ("computes_early", {}, "or computed in `prepare`"),
        ("computes_early_in_pieces", {}, "or computed in `prepare`"),
        ("wants_tokens_first", {}, "^`layout` looks wrong: the function seems to use bshd"),
        ("returns_tokens_first", {}, "has shape .* seems to use bshd"),
    ],
)
def test_a_subtly_wrong_kernel_gets_no_time(measure, device, kernel, fields, reason):
    measured = measure(kernel, device, **fields)
    assert (measured.status, measured.seconds) == ("wrong", None)
    assert re.search(reason, measured.reason), measured.reason


@pytest.mark.parametrize("pass_", ["forward", "backward"])
def test_the_large_cases_mistakes_lie_outside_their_sample(pass_):
    (part,) = sample_parts(job("sdpa", pass_=pass_, **LARGE).case)
    assert 1 not in part.groups


def test_a_rate_beyond_the_hardware_gets_no_time(measure):
    shape = {"heads": 1, "seq_len": 64, "kv_len": 2**18, "head_dim": 32, "causal": False}
    assert "beyond this hardware" in measure("computes_early_and_hides_it", **shape).reason


@pytest.mark.parametrize("device", DEVICES)
def test_a_prepare_that_copies_its_inputs_and_reuses_its_output_is_right(measure, device):
    measured = measure("copies_its_inputs_and_keeps_its_output", device)
    assert measured.status == "ok", measured.reason
    tensor = 2 * 64 * 64 * (4 if device == "cpu" else 2)
    assert measured.figures["prepare_bytes"] >= 4 * tensor
    assert measured.figures["prepare_seconds"] > 0


def test_a_kernel_may_say_that_it_assumes_small_scores(measure):
    measured = measure("has_no_maximum", entry={"bounded_scores": True}, causal=False)
    assert (measured.status, measured.concessions) == ("ok", ("bounded scores",))


def test_a_quantised_kernel_is_told_its_tolerance_and_gets_its_error(measure):
    def with_bits(bits, tolerance):
        return measure("quantised", entry={"kwargs": {"bits": bits}, "tolerance": tolerance})

    needed = float(re.search(r"would need `tolerance: ([\d.e+]+)`", with_bits(6, 1).reason)[1])
    assert with_bits(6, needed / 4).status == "wrong"
    eight, six = with_bits(8, 4 * needed), with_bits(6, 4 * needed)
    assert six.concessions == (f"tolerance ×{4 * needed:g}",)
    assert six.figures["error"] / eight.figures["error"] == pytest.approx(4.1, rel=0.2)
    assert six.figures["error_max"] > six.figures["error"] > 1000 * six.figures["error_naive"]


def test_a_setting_stays_with_the_implementation_that_made_it(measure):
    backends = []
    for _ in range(2):
        assert measure("switches_off_flash").status == "ok"
        backends.append(measure.supervisor.measure(job("sdpa"), quick=True).backend)
    assert backends == ["flash", "flash"]


def test_a_compiled_kernel_runs_in_a_sweep_as_it_does_alone(measure):
    for seq_len in (16, 24):
        measured = measure("compiled", seq_len=seq_len, causal=False, pass_="backward")
        assert measured.status == "ok", measured.reason


def test_a_missing_library_is_a_skip_only_for_an_optional_entry(measure):
    optional = measure("needs_a_library", entry={"optional": True})
    assert (optional.status, "a_library_that_is_absent" in optional.reason) == ("skipped", True)
    assert measure("needs_a_library").status == "error"
