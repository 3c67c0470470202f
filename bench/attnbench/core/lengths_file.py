"""A file of lengths: a request a line, with its queries, and then its keys if they differ.

No row is passed over, and no column unless it is a label or `warn` is told.
"""

import csv
import io
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import islice

from attnbench.core import values
from attnbench.core.document import decode
from attnbench.core.lengths import Run
from attnbench.core.nodes import Mistake, Scalar, fold

MOST_REQUESTS = 2**16
MOST_BYTES = 2**25
_MOST_OTHER_LINES = 100  # titles, a header, and comments above it

_LENGTH = r"(?:_?len(?:gth)?s?)"
_ROLES = {
    "queries": rf"(?:q|qo|query|queries){_LENGTH}?|{_LENGTH}|seq_?lens?_q",
    "keys": rf"(?:k|kv|key|keys){_LENGTH}?|seq_?lens?_kv?",
    "either": rf"seq(?:uence)?{_LENGTH}",  # attnbench's name for queries, and vLLM's for keys
    "count": r"count|(?:num_)?requests",
    "label": r"|index|unnamed:_\d+|(?:\w+_)?id",
}
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|#+(?:[,;\t]|$))")  # but no spreadsheet's #REF!
_PANDAS_HEADER = re.compile(r"[,;\t]?0(?:[,;\t ]1)?")  # of columns that have no names
_FLOAT = re.compile(r"\d{1,20}(?:[.,](?!\d{3}$)\d{0,30})?(?:e\+?\d{1,2})?", re.IGNORECASE)
_NO_NAME = re.compile(r"nan?|n/a|none|null|inf|#.*|\W*\d.*|q\d.*")  # a bad first row
_SUMMARY = ("total", "sum", "mean", "average")


def read_lengths(data: bytes, warn: Callable[[str], None]) -> list[Run]:
    """Raises `Mistake`, with the file's line."""
    if len(data) > MOST_BYTES:
        raise Mistake(1, f"the file is larger than {MOST_BYTES // 2**20} MB: keep only lengths")
    lines, comment = _lines(decode(data))
    if not lines:
        return []
    # Titles may stand above a header, and np.savetxt writes its header as a comment.
    above = [*islice(lines, _MOST_OTHER_LINES)]
    top = next((number for number in above if _is_header(lines[number])), above[0])
    if top != above[0] and not any(_is_numbers(lines[n]) for n in above if n < top):
        lines = {number: line for number, line in lines.items() if number >= top}
    elif comment and _is_header(comment) and _is_numbers(lines[above[0]]):
        lines = {above[0] - 1: comment, **lines}
    top = min(lines)
    rows = _cells(lines)
    roles = _roles(lines, rows, warn)
    runs = []
    for number, row in rows.items():
        if len(row) != len(roles):
            raise Mistake(number, f"{len(row)} columns, where line {top} has {len(roles)}")
        if any(fold(cell) in _SUMMARY for cell in row):
            raise Mistake(number, "this row sums up the others: remove it")
        sizes = {role: _size(number, cell) for role, cell in zip(roles, row, strict=True) if role}
        queries = sizes["queries"]
        runs.append(Run(sizes.get("count", 1), queries, sizes.get("keys", queries)))
    return runs


def _lines(text: str) -> tuple[dict[int, str], str]:
    """Those that hold something, by number; and the comment just above them."""
    lines: dict[int, str] = {}
    comment = ""
    for number, line in enumerate(io.StringIO(text), start=1):
        if _COMMENT.match(line := line.strip(" \n")):
            comment = comment if lines else line.lstrip("# ")
        elif line == '""' or line.strip(' \t,;"'):  # pandas writes the first for a missing value
            lines[number] = line
            if len(lines) > MOST_REQUESTS + _MOST_OTHER_LINES:
                raise Mistake(number, f"a batch has at most {MOST_REQUESTS:,} requests")
    return lines, comment


def _cells(lines: dict[int, str]) -> dict[int, list[str]]:
    first, *rest = (re.sub(r'"[^"]*"', "_", line) for line in islice(lines.values(), 2))
    delimiter = next((mark for mark in ";\t," if mark in first), "")
    # Under a heading of several words, spaces part columns only if they do so in the rows.
    if not delimiter and not _is_numbers(first) and not (" " in first and rest and " " in rest[0]):
        delimiter = ";"
    texts = (line if delimiter else " ".join(line.split()) for line in lines.values())
    reader = csv.reader(texts, delimiter=delimiter or " ", skipinitialspace=True, strict=True)
    numbers, rows = list(lines), {}
    try:
        for row in reader:
            rows[numbers[reader.line_num - 1]] = [cell.strip() for cell in row]
    except csv.Error as error:
        raise Mistake(numbers[reader.line_num - 1], f"check the quotes ({error})") from None
    for edge in (0, -1):  # a spreadsheet's empty columns
        while all(len(row) > 1 and not row[edge] for row in rows.values()):
            for row in rows.values():
                del row[edge]
    return rows


def _roles(
    lines: dict[int, str], rows: dict[int, list[str]], warn: Callable[[str], None]
) -> Sequence[str | None]:
    """What each column holds, or None if it is not read. Takes the header out of `rows`."""
    top = min(rows)
    names, in_order = rows[top], ["queries", "keys"]
    if _PANDAS_HEADER.fullmatch(lines[top]):
        warn(f"line {top} is taken for pandas' header, as no request has 0 queries")
        del rows[top]
        return [in_order[int(name)] if name else None for name in names]
    if not any(map(_role, filter(None, names))) and _NO_NAME.fullmatch(fold(names[0]) or "0"):
        if all(re.fullmatch(r"\d{1,3}[, ]\d{3}", line) for line in lines.values()):
            raise Mistake(top, f"is {lines[top]} one number or two? Add a header: queries,keys")
        if len(names) > len(in_order):
            raise Mistake(top, f"{len(names)} columns: add a header that names queries and keys")
        return in_order[: len(names)]
    del rows[top]
    roles = [_role(name) for name in names]
    if "either" in roles:
        roles[roles.index("either")] = "keys" if "queries" in roles else "queries"
    if [role for role in roles if role != "label"] == [None]:  # one column, under any name
        roles[roles.index(None)] = "queries"
    if roles.count("queries") != 1 or roles.count("keys") > 1 or roles.count("count") > 1:
        raise Mistake(top, "expected a column of queries, and perhaps one of keys: name them so")
    unknown = [name for name, role in zip(names, roles, strict=True) if role in (None, "either")]
    if unknown and "keys" not in roles:
        raise Mistake(top, f"is the column {unknown[0]!r} the keys? Name it keys, or remove it")
    if unknown:
        warn(f"these columns are not read: {', '.join(map(repr, unknown))}")
    return [role if role in ("queries", "keys", "count") else None for role in roles]


def _role(name: str) -> str | None:
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, fold(name))), None)


def _is_header(line: str) -> bool:
    """Whether it names a length, with commas or the like between its names, or else spaces."""
    names = re.split(r"[,;\t]", line.replace('"', ""))
    is_spaced = all(map(_role, names[0].split()))
    roles = set(map(_role, [*names, *(names[0].split() if is_spaced else ())]))
    return bool(roles & {"queries", "keys", "either"})


def _is_numbers(line: str) -> bool:
    return bool(re.fullmatch(r"[\W\d_]*\d[\W\d_ekEK]*", line))


def _size(line: int, cell: str) -> int:
    """As in a sweep, or as NumPy and pandas write a whole number that they hold as a float."""
    if not cell.isdigit() and _FLOAT.fullmatch(cell):
        number = Decimal(cell.replace(",", "."))
        cell = str(int(number)) if number == int(number) else cell
    return values.count(Scalar(line, cell))
