"""The metrics that each process reads once: error, and what `prepare` costs."""

import json

import pytest

from attnbench.core.results import Seen
from attnbench.gate.reports.markdown import render_markdown
from attnbench.store.saved_gates import Acceptance
from gate_support import ended, make_case, report_on
from support import ROOT

SWEEP = """\
device: cpu
implementations:
  quantised: {call: "subtle:quantised", kwargs: {bits: %d}, tolerance: 1e6}
matrix: {impl: quantised, seq_len: 64, head_dim: 32, heads: 2}
"""


def verdict(**fields):
    return report_on(make_case(1, 1, 1, **fields)).cases[0].verdict


@pytest.mark.parametrize(
    ("metric", "base", "head", "expected"),
    [
        ("error", 1e-3, 1.3e-3, "same"),
        ("error", 1e-3, 2e-3, "less-accurate"),
        ("error", 4e-8, 2e-7, "same"),  # another order of fp32 sums
        ("error", 0, 1e-3, "less-accurate"),
        ("prepare_seconds", 1e-5, 1e-3, "same"),
        ("prepare_seconds", 0.1, 0.15, "same"),
        ("prepare_seconds", 0, 0.05, "slower"),
        ("prepare_bytes", 10**6, 2 * 10**6, "more-memory"),
    ],
)
def test_each_has_its_limit_and_can_be_accepted(metric, base, head, expected):
    figures = {metric: (base, head)}
    assert verdict(figures=figures) == expected
    accept = (Acceptance(metric=metric, up_to=1.5, reason="on purpose"),)
    assert verdict(figures=figures, accept=accept) == ("same" if expected == "same" else "accepted")


def test_a_changed_mask_is_another_workload():
    base, head = (ended("ok", timer="cupti", seen=Seen(pairs, 9)) for pairs in (100, 20))
    assert verdict(base=base, head=head) == "inconclusive"


def test_a_concession_stands_beside_the_verdict():
    head = ended("ok", timer="cupti", bounded_scores=True)
    assert "same (bounded scores)" in render_markdown(report_on(make_case(1, 1, 1, head=head)))


def test_going_from_int8_to_int6_is_red(repo):
    kernels = (ROOT / "tests" / "measure" / "subjects" / "subtle.py").read_text()
    config = json.dumps({"attnbench": {"sources": ["src"]}})
    repo.commit(
        "int8", {"asv.conf.json": config, "src/subtle.py": kernels, "configs/a.yaml": SWEEP % 8}
    )
    repo.write({"configs/a.yaml": SWEEP % 6})
    done = repo.run("attnbench", "gate", "--base", "HEAD", "--threshold", "300%", "--json")
    (case,) = json.loads(done.stdout)["cases"]
    assert (done.returncode, case["verdict"]) == (1, "less-accurate")
    assert case["metrics"]["error"]["ratio"] == pytest.approx(4.1, rel=0.2)
    assert case["concessions"] == ["tolerance ×1e+06"]


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        ([True] * 8, [False] * 8, "unrepeatable"),
        ([True] * 8, [False] + [True] * 7, "inconclusive"),
        ([False] + [True] * 7, [False] * 8, "same"),  # the base has the race too
        ([False] * 8, [True] * 8, "same"),
        ([None] * 8, [None] * 8, "same"),  # a gate that an earlier release saved
    ],
)
def test_losing_the_same_bits_is_red_unless_it_is_accepted(base, head, expected):
    def judged(**fields):
        case = make_case(*[1] * 8, **fields)
        case.pairs = [
            pair.model_copy(update={"repeatable": sides})
            for pair, sides in zip(case.pairs, zip(base, head, strict=True), strict=True)
        ]
        return report_on(case).cases[0].verdict

    assert judged() == expected
    accept = (Acceptance(metric="repeatable", reason="atomics are faster"),)
    assert judged(accept=accept) == ("same" if expected == "same" else "accepted")
