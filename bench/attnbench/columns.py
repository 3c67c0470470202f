"""Plain aligned text. Unlike a boxed table, it never cuts or wraps a case's id or a figure."""

from collections.abc import Container, Sequence

from rich.cells import cell_len


def aligned(rows: Sequence[Sequence[str]], *, right: Container[int] = ()) -> list[str]:
    """The last cell of a row shorter than the first runs on across the other columns."""
    columns = len(rows[0])
    measured = [row if len(row) == columns else row[:-1] for row in rows]
    widths = [max(cell_len(row[i]) for row in measured if i < len(row)) for i in range(columns)]

    def pad(cell: str, column: int) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return space + cell if column in right else cell + space

    return [
        "  ".join([*map(pad, cells, range(columns)), *row[len(cells) :]]).rstrip()
        for row, cells in zip(rows, measured, strict=True)
    ]
