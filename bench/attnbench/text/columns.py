"""Tables that never cut or wrap a case's id or a figure, however narrow the terminal is."""

from collections.abc import Container, Sequence
from itertools import starmap

from rich.cells import cell_len


def aligned(rows: Sequence[Sequence[str]], *, right: Container[int] = ()) -> list[str]:
    """The last cell of a row shorter than the first runs on across the other columns."""
    widths = [1] * len(rows[0])
    in_columns = [row if len(row) == len(widths) else row[:-1] for row in rows]
    for cells in in_columns:
        widths[: len(cells)] = map(max, widths, map(cell_len, cells))

    def padded(column: int, cell: str) -> str:
        room = " " * (widths[column] - cell_len(cell))
        return room + cell if column in right else cell + room

    return [
        "  ".join([*starmap(padded, enumerate(cells)), *row[len(cells) :]]).rstrip()
        for row, cells in zip(rows, in_columns, strict=True)
    ]
