"""Tables that never cut or wrap a case's id or a figure, however narrow the terminal is."""

from collections.abc import Container, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_UNBOUNDED = Console(width=2**20, height=1, force_jupyter=False)
# rich has no cell that spans columns. This takes no room, and marks where such a cell starts.
_RUNS_ON = "\0"


def aligned(rows: Sequence[Sequence[str]], *, right: Container[int] = ()) -> list[str]:
    """The last cell of a row shorter than the first runs on across the other columns."""
    count = len(rows[0])
    columns = (Column(justify="right" if n in right else "left", min_width=1) for n in range(count))
    table = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        last = Text(row[-1]) if len(row) == count else Text(_RUNS_ON, justify="left")
        table.add_row(*map(Text, row[:-1]), last)
    lines = ("".join(s.text for s in line) for line in _UNBOUNDED.render_lines(table, pad=False))
    return [
        line.rstrip().replace(_RUNS_ON, row[-1]).rstrip()
        for line, row in zip(lines, rows, strict=True)
    ]
