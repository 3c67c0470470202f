"""Tables and lines of text, for a terminal, for Jupyter and as Markdown."""

from collections.abc import Container, Iterable, Iterator, Sequence
from html import escape
from typing import NamedTuple

from rich.text import Text

from attnbench.text import markdown
from attnbench.text.columns import aligned
from attnbench.text.wording import printable

# Colours that can be read on a light page and on a dark one.
_CSS = {
    "bold": "font-weight:bold",
    "dim": "opacity:0.7",
    "cyan": "color:#1690a8",
    "red": "color:#e5484d",
    "yellow": "color:#b88200",
    "green": "color:#2f9e5b",
}


class Line(NamedTuple):
    """Its last cell runs on across the columns that the block's first line has beyond it."""

    cells: Sequence[str]
    style: str = ""
    indent: int = 0


class Block(NamedTuple):
    lines: Sequence[Line]
    right: Container[int] = ()  # the columns of figures
    heading: str = ""
    notes: Sequence[str] = ()


def as_text(blocks: Iterable[Block]) -> Text:
    return Text("\n\n").join(Text("\n").join(_text_lines(block)) for block in blocks)


def as_html(blocks: Iterable[Block]) -> str:
    # The classes keep MathJax from reading a $ in a user's text.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, blocks))}</div>'


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(part for block in blocks for part in _markdown(block)) + "\n"


def _markdown(block: Block) -> Iterator[str]:
    def text(words: str) -> str:
        return markdown.escaped(printable(words))

    if block.heading:
        yield f"### {text(block.heading)}"
    rows = [[text(cell) for cell in line.cells] for line in block.lines]
    if block.right:  # only a table of figures has a header
        width = len(rows[0])
        yield markdown.table([row + [""] * (width - len(row)) for row in rows], block.right)
    elif rows:
        yield "\n".join(f"- {' · '.join(row)}" for row in rows)
    yield from map(text, block.notes)


def _text_lines(block: Block) -> list[Text]:
    rows = [
        ["  " * line.indent + printable(line.cells[0]), *map(printable, line.cells[1:])]
        for line in block.lines
    ]
    body = aligned(rows, right=block.right) if rows else []
    return [
        *([Text(printable(block.heading), "bold")] if block.heading else []),
        *(Text(text, line.style) for text, line in zip(body, block.lines, strict=True)),
        *(Text(printable(note), "dim") for note in block.notes),
    ]


def _html(block: Block) -> str:
    columns = len(block.lines[0].cells) if block.lines else 0

    def cell(line: Line, column: int) -> str:
        span = columns - column if column == len(line.cells) - 1 else 1
        side = "right" if column in block.right and span == 1 else "left"
        indent = 0.5 + (line.indent if column == 0 else 0)
        style = f"text-align:{side};padding-left:{indent}em"
        return f'<td colspan="{span}" style="{style}">{_escaped(line.cells[column])}</td>'

    rows = "".join(
        f'<tr style="{_CSS.get(line.style, "")}">'
        f"{''.join(cell(line, column) for column in range(len(line.cells)))}</tr>"
        for line in block.lines
    )
    heading = f"<p><b>{_escaped(block.heading)}</b></p>" if block.heading else ""
    notes = "".join(f'<div style="{_CSS["dim"]}">{_escaped(note)}</div>' for note in block.notes)
    return f'{heading}<table style="table-layout:auto">{rows}</table>{notes}'


def _escaped(text: str) -> str:
    return escape(printable(text))
