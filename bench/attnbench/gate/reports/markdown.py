"""The pull request's comment, and the job's summary."""

import re
from collections.abc import Sequence

from attnbench.gate.reports import cells
from attnbench.gate.verdicts import CaseReport, Report
from attnbench.text.wording import counted

MARKER = "<!-- attnbench gate -->"
COMMENT_BYTES = 65_536  # GitHub's limit is in characters, so this is on the safe side
MOST_UNFOLDED = 10
MOST_NOTES = 10
HEADLINES = {"pass": "🟢 passed", "fail": "🔴 failed", "inconclusive": "🟡 inconclusive"}


def render_markdown(report: Report) -> str:
    """Within a comment's size: the worst cases in full, and as many of the rest as fit."""
    cases = report.worst_first()
    notable = sum(case.verdict in cells.NOTABLE for case in cases)
    unfolded, listed = min(notable, MOST_UNFOLDED), len(cases)
    while len((text := _render(report, cases, unfolded, listed)).encode()) > COMMENT_BYTES:
        listed = listed * 9 // 10
        unfolded = min(unfolded, listed)
    return text


def _render(report: Report, cases: Sequence[CaseReport], unfolded: int, listed: int) -> str:
    blocks = [MARKER, *(f"> {_escaped(note)}" for note in report.notes[:MOST_NOTES])]
    blocks += [f"### attnbench gate: {HEADLINES[report.verdict]}", _escaped(report.reason)]
    if unfolded:
        explained = (_explained(report, case) for case in cases[:unfolded])
        blocks += [_table(cases[:unfolded]), "\n".join(explained)]
    if rest := cases[unfolded:listed]:
        title = counted(len(rest), "other case" if unfolded else "case")
        reasons = [
            _explained(report, one) for one in rest if one.reason and one.verdict != "faster"
        ]
        blocks += [f"<details><summary>{title}</summary>", _table(rest), "\n".join(reasons)]
        blocks.append("</details>")
    if listed < len(cases):
        blocks.append(
            f"{counted(len(cases) - listed, 'more case')} did not fit: see the job's log."
        )
    if context := cells.context_of(report):
        blocks.append(f"<sub>{_escaped(context)}</sub>")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(cases: Sequence[CaseReport]) -> str:
    rows = [("case", "verdict", *cells.FIGURES), ("---", "---", *["--:"] * len(cells.FIGURES))]
    for case in cases:
        name = _code(cells.name_of(case)).replace("|", r"\|")
        rows.append((name, cells.label_of(case), *cells.figures_of(case)))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _explained(report: Report, case: CaseReport) -> str:
    lines = [f"- **{case.verdict}** {_code(cells.name_of(case))}: {_escaped(case.reason or '')}"]
    lines += [f"  - {_code(cells.one_line(cause))}" for cause in cells.causes_of(case)]
    if command := cells.reproduction(report, case):
        lines.append(f"  - reproduce: {_code(command)}")
    return "\n".join(lines)


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"


def _escaped(text: str) -> str:
    """Users' text stays text: no markup, no HTML, and no mention that would notify anyone."""
    text = re.sub(r"[\\`*_\[\]|~#$!]", r"\\\g<0>", cells.one_line(text))
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;"}
    return re.sub("[&<>@]", lambda found: entities[found[0]], text)
