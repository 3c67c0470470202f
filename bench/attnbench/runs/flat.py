"""A run's rows with one value in each cell, for a DataFrame and for a spreadsheet."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_TOO_LONG_FOR_A_CELL = ("samples", "tiles", "kernels", "shares")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def flatten(rows: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns, and the rows. A row lacks the columns that mean nothing to it."""
    flat = [dict(_cells(row)) for row in rows]
    columns = dict.fromkeys(name for row in flat for name in row)
    nested = {name.partition(".")[0] for name in columns if "." in name}
    return [name for name in columns if name not in nested], flat


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    columns, flat = flatten(rows)
    return _lines(columns, [dict(zip(columns, columns, strict=True)), *flat])


class Sheet:
    """`as_csv` of a growing list, which spells each row once unless a column is added."""

    def __init__(self) -> None:
        self.text = ""
        self._rows: list[Mapping[str, Any]] = []
        self._names: set[str] = set()
        self._columns: list[str] = []

    def add(self, row: Mapping[str, Any]) -> None:
        self._rows.append(row)
        cells = dict(_cells(row))
        if cells.keys() <= self._names:
            self.text += _lines(self._columns, [cells])
        else:
            self._names |= cells.keys()
            self._columns, self.text = flatten(self._rows)[0], as_csv(self._rows)


def _lines(columns: Sequence[str], flat: Sequence[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(row.get(name)) for name in columns] for row in flat)
    return text.getvalue()


def _cells(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, Mapping):
            yield from _cells(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            yield prefix + name, value
        elif name not in _TOO_LONG_FOR_A_CELL:
            yield prefix + name, "; ".join(map(str, value))


def _as_text(value: object) -> object:
    """A spreadsheet would run a reason or a name that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
