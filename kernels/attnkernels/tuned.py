"""The defaults that `attnbench tune` found, from the tables committed beside this file."""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any, Literal

from attnkernels.hardware import Hardware
from attnkernels.problem import Problem, power_of_two
from attnkernels.tiles import FEW_QUERIES, SQUARE, Knobs

TABLES = Path(__file__).parent / "tables"
TABLE_VERSION = 1
ELEMENT_BYTES = {"bf16": 2, "fp16": 2, "fp32": 4}
REACH = 2  # an entry serves lengths within this factor of its own
MOST_PADDING = 1.02  # beyond that of untuned tiles; more would cost what tuning gains

Entry = dict[str, Any]


def tuned_knobs(path: Literal["hopper", "portable"], problem: Problem, hardware: Hardware) -> Knobs:
    """Of the entries for this GPU, element size, head size and mask, the nearest within reach."""
    if problem.batch_invariant:
        return Knobs()  # as entries differ by length
    if problem.masked or problem.biased:
        return Knobs()
    if problem.packed or (problem.value_dim, problem.kv_dtype) != (problem.head_dim, problem.dtype):
        return Knobs()  # no entry says that it was tuned for such a problem

    def ratios(entry: Entry) -> tuple[float, float]:
        return problem.q_len / entry["seq_len"], problem.kv_len / entry["kv_len"]

    def pads_little(entry: Entry) -> bool:
        blocks = _knobs(entry).block_m or 1, SQUARE.block_m
        tuned, untuned = (math.ceil(problem.q_len / block) * block for block in blocks)
        return bool(problem.q_len == entry["seq_len"] or tuned <= MOST_PADDING * untuned)

    def serves(entry: Entry) -> bool:
        return bool(
            (entry["backend"], entry["pass"]) == (path, "forward")
            and entry["seq_len"] > FEW_QUERIES  # or it tuned the tiles for decoding
            and ELEMENT_BYTES[entry["dtype"]] == problem.dtype.itemsize
            and power_of_two(entry["head_dim"]) == problem.padded_dim
            and entry["causal"] == problem.causal
            and (entry["window"] is None) == (problem.window is None)
            and all(1 / REACH <= ratio <= REACH for ratio in ratios(entry))
            and pads_little(entry)
        )

    def distance(entry: Entry) -> float:
        return sum(abs(math.log(ratio)) for ratio in ratios(entry))

    nearest = min(filter(serves, _entries(TABLES, hardware.name)), key=distance, default=None)
    return _knobs(nearest) if nearest else Knobs()


def _knobs(entry: Entry) -> Knobs:
    knobs = Knobs(**entry["knobs"])
    knobs.check()
    return knobs


@cache
def _entries(folder: Path, device: str) -> list[Entry]:
    entries = []
    for path in sorted(folder.glob("*.json")):
        try:
            table = json.loads(path.read_bytes())
            if table["version"] != TABLE_VERSION:
                raise ValueError(f"its version is {table['version']}")
            if table["device"] == device:
                entries += table["entries"]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a table of tuned knobs: {error}") from None
    return entries
