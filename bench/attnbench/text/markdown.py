"""Markdown in which users' text stays text: no markup, no HTML, and no mention of anyone."""

import re
from collections.abc import Container, Sequence

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;"}


def escaped(line: str) -> str:
    line = re.sub(r"[\\`*_\[\]|~#$!]", r"\\\g<0>", line)
    return re.sub("[&<>@]", lambda found: _ENTITIES[found[0]], line)


def code(line: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if len(fence) > 1 else f"`{line}`"


def table(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """The first row is the header. The cells are Markdown already."""
    header, *body = rows
    rule = ["--:" if column in right else "---" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))
