"""The table on the terminal."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Span, Text

from attnbench.core.metrics import RED
from attnbench.gate.reports import cells
from attnbench.gate.verdicts import CaseReport, Report
from attnbench.text.columns import aligned

STYLES = {
    **dict.fromkeys([*RED, "fail"], "red"),
    **dict.fromkeys(["inconclusive", "accepted"], "yellow"),
    **dict.fromkeys(["faster", "pass"], "green"),
    "skipped": "dim",
}
GAP = "  "


def render_terminal(report: Report, width: int) -> Text:
    cases = report.worst_first()
    heading = [Text(cells.one_line(note), "yellow") for note in report.notes]
    if context := cells.context_of(report):
        heading.append(Text(context, "dim"))
    verdict = Text.assemble(
        (report.verdict, f"bold {STYLES[report.verdict]}"), f": {report.reason}"
    )
    blocks = (heading, list(_table(cases, width)), list(_reasons(report)), [verdict])
    return Text("\n\n").join(Text("\n").join(lines) for lines in blocks if lines)


def _table(cases: Sequence[CaseReport], width: int) -> Iterator[Text]:
    """An id is never cut, so that it can be copied. If need be it gets a line of its own."""
    if not cases:
        return
    rows: list[tuple[str, ...]] = [("case", "verdict", *cells.FIGURES)]
    rows += [(cells.name_of(case), cells.label_of(case), *cells.figures_of(case)) for case in cases]
    styles = ["bold", *(STYLES.get(case.verdict, "") for case in cases)]
    lines = aligned(rows, right=range(2, len(rows[0])))
    if max(map(cell_len, lines)) > width:
        figures = aligned([row[2:] for row in rows], right=range(len(cells.FIGURES)))
        lines = [f"{GAP.join(row[:2])}\n{GAP}{own}" for row, own in zip(rows, figures, strict=True)]
    for line, (name, label, *_), style in zip(lines, rows, styles, strict=True):
        start = line.index(label, len(name))
        yield Text(line, spans=[Span(start, start + len(label), style)])


def _reasons(report: Report) -> Iterator[Text]:
    for case in report.worst_first():
        if case.reason and case.verdict != "faster":
            style = STYLES.get(case.verdict, "")
            yield Text.assemble((case.verdict, style), " ", cells.name_of(case))
            for line in (cells.one_line(case.reason), *cells.details_of(report, case)):
                yield Text(f"{GAP}{line}")
