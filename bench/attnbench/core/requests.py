"""The three ways to write `requests`: vLLM's notation, a file of lengths, and a seeded draw."""

import hashlib
import math
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Any

from attnbench.core import values
from attnbench.core.errors import print_warning
from attnbench.core.feature import Feature, Point
from attnbench.core.files import find_file
from attnbench.core.lengths import Run, each_request, format_runs, parse_runs, short
from attnbench.core.lengths_file import MOST_BYTES, MOST_REQUESTS, read_lengths
from attnbench.core.nodes import (
    Mistake,
    Node,
    Scalar,
    Table,
    named_pairs,
    show,
    text_of,
    unknown_key,
)
from attnbench.text.wording import printable

MOST_TOKENS = 2**31 - 1  # `cu_seqlens` are int32
LONGEST_IN_AN_ID = 48

_NEEDED = {"lognormal": ("count", "median"), "uniform": ("count", "max")}
_DRAW_KEYS: dict[str, Callable[[Node], Any]] = {
    "draw": values.choice("distribution", {name: name for name in _NEEDED}),
    "seed": lambda node: 0 if text_of(node, "a seed") == "0" else values.count(node),
    "sigma": values.factor,
    **dict.fromkeys(("count", "median", "min", "max", "queries"), values.count),
}
DRAW_SCHEMA = {
    "type": "object",
    "properties": {name: {"type": ["number", "string"]} for name in _DRAW_KEYS},
    "additionalProperties": False,
}


class Requests(Feature):
    """A batch of unequal sequences, packed end to end (varlen)."""

    description = "Unequal sequences: 2q2k_32q1s4k, a file of lengths, or a seeded draw."
    schema = {"anyOf": [{"type": ["string", "null"]}, DRAW_SCHEMA]}  # noqa: RUF012
    synonyms = ("varlen",)
    packs_requests = True

    def read(self, node: Node, folder: Path) -> str | None:
        if values.is_off(node):
            return None
        return format_runs(map(self.simplify, read_requests(node, folder)))

    def simplify(self, run: Run) -> Run:
        """Leaves out what does not matter to the operator, so that equal cases have one id."""
        return run

    def file_named(self, text: str) -> str:
        return text

    def stands_for(self, value: str) -> Sequence[str]:
        return "batch", "seq_len", "kv_len"

    def expand(self, point: Point) -> Sequence[Point]:
        requests, queries, keys = zip(*parse_runs(point[self.name]), strict=True)
        return [{"batch": sum(requests), "seq_len": max(queries), "kv_len": max(keys)}]

    def spell(self, value: str) -> str:
        if len(value) <= LONGEST_IN_AN_ID:
            return value
        return hashlib.blake2b(value.encode(), digest_size=4).hexdigest()

    def title(self, value: str) -> str:
        if len(value) <= LONGEST_IN_AN_ID:
            return value
        _, keys = each_request(parse_runs(value))
        return f"{len(keys)} requests of {short(min(keys))} to {short(max(keys))} keys"


def read_requests(node: Node, folder: Path) -> list[Run]:
    runs = _drawn(node) if isinstance(node, Table) else _written(node, folder)
    if not runs or not all(map(all, runs)):
        raise Mistake(node.line, "a batch needs a request, and each request a query and a key")
    if sum(run.requests for run in runs) > MOST_REQUESTS:
        raise Mistake(node.line, f"a batch has at most {MOST_REQUESTS:,} requests")
    if sum(run.requests * max(run.queries, run.keys) for run in runs) > MOST_TOKENS:
        raise Mistake(node.line, "a batch has fewer than 2^31 tokens")
    return runs


def _written(node: Node, folder: Path) -> list[Run]:
    text = text_of(node, "requests such as 2q2k_32q1s4k")
    try:
        return list(parse_runs(text))
    except ValueError as error:
        if not re.search(r"/|\.[a-zA-Z]+$", text):
            advice = "32q1s4k is 32 requests of 1 query and 4k keys; join several with _"
            part = show(Scalar(node.line, str(error)))
            raise Mistake(node.line, f"{part} is not a count, q and s: {advice}") from None
    path = find_file(node, text, folder)

    def warn(message: str) -> None:
        print_warning(printable(f"{text}: {message}"))

    try:
        with path.open("rb") as stream:
            return read_lengths(stream.read(MOST_BYTES + 1), warn)
    except Mistake as mistake:
        raise Mistake(node.line, f"{text}:{mistake.line}: {mistake}") from None
    except OSError as error:
        raise Mistake(node.line, f"cannot read {text}: {error.strerror}") from None


def _drawn(node: Table) -> list[Run]:
    given = {}
    for name, key, value in named_pairs(node, {}):
        if name not in _DRAW_KEYS:
            raise unknown_key(key, _DRAW_KEYS)
        given[name] = _DRAW_KEYS[name](value)
    if missing := [
        name for name in _NEEDED.get(given.get("draw", ""), ["draw"]) if name not in given
    ]:
        example = "{draw: lognormal, count: 32, median: 512}"
        raise Mistake(node.line, f"a draw needs {' and '.join(missing)}, as in {example}")
    if given["draw"] == "uniform" and given.keys() & {"median", "sigma"}:
        raise Mistake(node.line, "a uniform draw takes min and max, not median or sigma")
    least, most = given.get("min", 1), given.get("max", MOST_TOKENS)
    if least > most:
        raise Mistake(node.line, f"min ({least}) is more than max ({most})")
    # Only `random()` is promised to repeat in every Python, and the lengths make the case's id.
    dice = random.Random(given.get("seed", 0))
    runs = []
    for _ in range(min(given["count"], MOST_REQUESTS + 1)):
        share = dice.random()
        if given["draw"] == "uniform":
            keys = least + int(share * (most - least + 1))
        else:
            spread = NormalDist(math.log(given["median"]), given.get("sigma", 1.0))
            keys = min(max(round(math.exp(min(spread.inv_cdf(share), 50))), least), most)
        runs.append(Run(1, min(given.get("queries", keys), keys), keys))
    return runs
