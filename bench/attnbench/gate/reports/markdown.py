"""The pull request's comment, and the job's summary."""

from collections.abc import Sequence

from attnbench.gate.reports import cells
from attnbench.gate.verdicts import CaseReport, Report
from attnbench.text.markdown import code, escaped, table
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
    rows: list[Sequence[str]] = [("case", "verdict", *cells.FIGURES)]
    for case in cases:
        name = code(cells.name_of(case)).replace("|", r"\|")
        rows.append((name, cells.label_of(case), *cells.figures_of(case)))
    return table(rows, right=range(2, len(rows[0])))


def _explained(report: Report, case: CaseReport) -> str:
    lines = [f"- **{case.verdict}** {code(cells.name_of(case))}: {_escaped(case.reason or '')}"]
    lines += [f"  - {code(cells.one_line(cause))}" for cause in cells.causes_of(case)]
    if command := cells.reproduction(report, case):
        lines.append(f"  - reproduce: {code(command)}")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return escaped(cells.one_line(text))
