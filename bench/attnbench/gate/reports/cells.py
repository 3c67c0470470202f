"""What the formats for people have in common, as plain text."""

import re
import shlex

from attnbench.core.metrics import RED
from attnbench.gate.verdicts import CaseReport, Report
from attnbench.store.saved_gates import Version
from attnbench.text import units
from attnbench.text.wording import change, percent
from attnbench.verdict.causes import find_causes

FIGURES = ("base", "head", "change", "interval", "detects", "memory", "host", "error", "pairs")
NOTABLE = frozenset({*RED, "inconclusive", "accepted"})

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+")


def one_line(text: str, limit: int = 600) -> str:
    """Text from the code under test may hold anything, at any length."""
    text = _UNPRINTABLE.sub(" ", text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def name_of(case: CaseReport) -> str:
    name = f"{case.log.sweep}/{case.log.id}" if case.log.sweep else case.log.id
    return one_line(name)


def label_of(case: CaseReport) -> str:
    marks = [*(["control"] if case.log.control else []), *case.log.concessions]
    return f"{case.verdict} ({', '.join(marks)})" if marks else case.verdict


def figures_of(case: CaseReport) -> tuple[str, ...]:
    def changed(ratio: float | None) -> str:
        return units.MISSING if ratio is None else change(ratio)

    time = case.metric("time")
    return (
        units.seconds(time.base),
        units.seconds(time.head),
        changed(time.ratio),
        f"{change(time.low)} to {change(time.high)}" if time.low and time.high else units.MISSING,
        units.MISSING if case.detectable is None else percent(case.detectable),
        changed(case.metric("memory").ratio),
        changed(case.metric("host").ratio),
        changed(case.metric("error").ratio),
        str(len(case.log.pairs)),
    )


def context_of(report: Report) -> str:
    def describe(version: Version) -> str:
        return "the work tree" if version.work_tree else version.commit[:8]

    base, head = report.base, report.head
    parts = []
    if base and head:
        parts.append(f"{describe(head)} against {describe(base)}")
        parts.append(" against ".join(dict.fromkeys([head.libraries, base.libraries])))
    return one_line("; ".join(filter(None, [*parts, report.device])))


def causes_of(case: CaseReport) -> list[str]:
    return find_causes(case.log.base, case.log.head) if case.verdict in NOTABLE else []


def reproduction(report: Report, case: CaseReport) -> str | None:
    """The command that gates this case alone, if it calls for a second look."""
    base, head = report.base, report.head
    if not (base and head and case.verdict in NOTABLE):
        return None
    words = ["attnbench", "gate", "--base", base.commit[:12]]
    options = {
        "--head": None if head.work_tree else head.commit[:12],
        "--base-python": base.python,
        "--head-python": head.python,
        "--threshold": f"{case.log.threshold * 100:g}%",
        "--case": case.log.id,
    }
    for option, value in options.items():
        words += [option, value] if value else []
    return one_line(shlex.join([*words, case.log.sweep_file or case.log.sweep]), 2000)


def details_of(report: Report, case: CaseReport) -> list[str]:
    """What follows its reason: the causes, and then the command."""
    command = reproduction(report, case)
    return [*map(one_line, causes_of(case)), *([f"reproduce: {command}"] if command else [])]
