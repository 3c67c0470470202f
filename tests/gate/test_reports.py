import json
import re
import shlex
from xml.etree.ElementTree import fromstring

import pytest

from attnbench.core.results import Kernel, Measurement
from attnbench.gate.reports.document import render_document
from attnbench.gate.reports.junit import render_junit
from attnbench.gate.reports.markdown import COMMENT_BYTES, render_markdown
from attnbench.gate.reports.terminal import render_terminal
from gate_support import ended, make_case, report_on

NASTY = "</details><img src=x> @team [a](b) `x` | \x1b[2J\x00\n# y"


def ran(**facts):
    return ended("ok", timer="cupti", kernels=(Kernel(name="forward", **facts),))


@pytest.fixture(scope="module")
def report():
    return report_on(
        make_case(1, 1, 1, id="calm"),
        make_case(1.05, 1.05, 1.05, id="bad"),
        make_case(
            *(1.5, 1.5, 1.5),
            id="worst/block_m=64",
            base=ran(registers=168, spills=0, shared_bytes=98_000, autotuned="BLOCK: 128"),
            head=ran(registers=255, spills=12, shared_bytes=131_000, autotuned="BLOCK: 64"),
        ),
        make_case(1, id="doubtful"),
        make_case(id="absent", base=ended("skipped"), head=ended("skipped")),
        notes=["Read this first."],
    )


@pytest.mark.parametrize(
    "render",
    [render_markdown, *(lambda r, w=width: render_terminal(r, w).plain for width in (80, 200))],
)
def test_notes_come_first_then_the_worst_with_its_causes(report, render):
    text = render(report)
    places = [text.index(word) for word in ("Read this first", "sweep/worst", "sweep/bad", "calm")]
    assert places == sorted(places)
    assert (
        "kernel changed (registers 168 to 255, spills 0 to 12, shared memory 98,000 B to "
        "131,000 B, autotuned (BLOCK: 128) to (BLOCK: 64)): forward"
    ) in text


@pytest.mark.parametrize(
    "render", [render_markdown, render_junit, lambda report: render_terminal(report, 80).plain]
)
def test_each_red_or_doubtful_case_says_how_to_reproduce_it(report, render):
    commands = re.findall(r"reproduce: `?attnbench ([^`<\n]*)", render(report))
    versions = "gate", "--base", "a" * 12, "--head", "b" * 12, "--threshold", "2%"
    assert sorted(map(shlex.split, commands)) == [
        [*versions, "--case", case, "sweep"] for case in ("bad", "doubtful", "worst/block_m=64")
    ]


def test_markdown_folds_the_rest(report):
    shown, folded = render_markdown(report).split("<details>")
    assert "calm" in folded and "calm" not in shown


def test_markdown_fits_a_comment_whatever_the_cases_say():
    failure = Measurement(status="error", reason="<µ>" * 1000)
    cases = [make_case(id=f"case-{n}", base=ended("ok"), head=failure) for n in range(600)]
    text = render_markdown(report_on(*cases))
    assert COMMENT_BYTES / 2 < len(text.encode()) <= COMMENT_BYTES
    assert "more cases did not fit" in text
    assert text.count("<details>") == text.count("</details>") == 1


def test_users_text_stays_text():
    failure = Measurement(status="error", reason=NASTY)
    report = report_on(make_case(id="a|b`c", base=ended("ok"), head=failure))
    markdown = render_markdown(report)
    assert not any(raw in markdown for raw in ("<img", "</details>", "@team", "[a](b)", "\n# y"))
    assert r"| `` sweep/a\|b`c `` |" in markdown
    assert "\x1b" not in render_terminal(report, 80).plain
    assert "<img src=x>" in fromstring(render_junit(report)).find(".//failure").get("message")


def test_junit_counts_each_kind(report):
    suite = fromstring(render_junit(report)).find("testsuite")
    counts = [suite.get(key) for key in ("tests", "failures", "errors", "skipped")]
    assert counts == ["5", "2", "1", "1"]
    assert fromstring(render_junit(report_on())).find("testsuite").get("errors") == "1"


def test_json_is_strict_even_when_an_interval_is_boundless():
    report = report_on(make_case(1e-3, 1e3, peaks=(0, 1)))
    (case,) = json.loads(json.dumps(render_document(report), allow_nan=False))["cases"]
    assert set(case["metrics"]) == {
        "time",
        "memory",
        "host",
        "error",
        "prepare_seconds",
        "prepare_bytes",
        "launches",
        "joules",
    }
    assert all(set(m) == {"base", "head", "ratio", "low", "high"} for m in case["metrics"].values())
    assert case["metrics"]["time"]["high"] is case["detectable"] is None
