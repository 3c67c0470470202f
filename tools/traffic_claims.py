"""Holds today's IO model to the latest stored counters. docs/evidence.md sums it up.

    attnbench traffic traffic sram paper
    python tools/traffic_claims.py reports/results

With no folder it reads reports/recorded. Exits with 1 if a claim fails or lacks its cases.
"""

import argparse
import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import linear_regression
from typing import Any

from attnbench.core.results import Cost, Result
from attnbench.operators.softmax.io_model import model_cost
from attnbench.operators.softmax.peers import BUILT_IN
from attnbench.store.files import find_records, read_records
from attnbench.text import units

RECORDS = Path(__file__).parents[1] / "reports" / "recorded"
SHARED_SHAPE = re.compile("bf16/|B4-H64-|-d128")  # most cases have these
FOUR_L2S = 200e6
ALLOWED_MISS = {"forward": 0.10, "backward": 0.25}


@dataclass(frozen=True)
class Row:
    result: Result
    hbm_bytes: int
    l2_bytes: int

    @property
    def model(self) -> Cost | None:
        case = self.result.case
        return model_cost(case, BUILT_IN[case.impl].algorithm, self.result.tiles)

    @property
    def miss(self) -> float | None:
        return self.model.hbm_bytes / self.hbm_bytes - 1 if self.model else None

    def cells(self) -> list[str]:
        model = self.model
        return [
            f"`{SHARED_SHAPE.sub('', self.result.case.id)}`",
            units.seconds(self.result.seconds),
            units.size(self.hbm_bytes),
            units.size(model.hbm_bytes if model else None),
            units.MISSING if self.miss is None else f"{self.miss:+.1%}",
            units.size(self.l2_bytes),
            units.size(model.requested_bytes if model else None),
        ]


def read_rows(results: Path) -> list[Row]:
    counted = [file for file in map(read_records, find_records(results)) if file and file.counters]
    if not counted:
        return []
    latest = max(counted, key=lambda file: file.commit.date)
    return [
        Row(latest.results[key], found.hbm_read_bytes + found.hbm_write_bytes, found.l2_bytes)
        for key, found in sorted(latest.counters.items())
    ]


def power(points: Sequence[tuple[Any, Any]]) -> float:
    if len(points) < 2:
        return math.nan
    return linear_regression(
        *([math.log(each) for each in axis] for axis in zip(*points, strict=True))
    ).slope


def claims(rows: Sequence[Row]) -> Iterator[tuple[str, float, float, float]]:
    """Each one's name, its figure, and the bounds of that."""
    for impl, exponent in (("naive", 2), ("flash", 1)):
        own = [row for row in rows if row.result.case.impl == impl]
        for pass_, allowed in ALLOWED_MISS.items():
            large = [r for r in own if r.result.case.pass_ == pass_ and r.hbm_bytes >= FOUR_L2S]
            worst = max((row.miss or 0.0 for row in large), key=abs, default=math.nan)
            yield f"{impl} {pass_}: the worst miss of {len(large)} cases", worst, -allowed, allowed
        plain = f"{impl}/forward/bf16/B4-H64-N{{}}-d128"
        line = [r.result for r in own if r.result.case.id == plain.format(r.result.case.seq_len)]
        found = power([(one.case.seq_len, one.peak_bytes) for one in line])
        yield f"{impl}: peak memory's power of N", found, exponent - 0.1, exponent + 0.1
    budgets = [row for row in rows if row.result.sweep == "sram" and row.result.case.knobs]
    found = power([(dict(row.result.case.knobs)["sram_kb"], row.l2_bytes) for row in budgets])
    yield "flash-v1: L2 bytes' power of M", found, -1.2, -0.8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=RECORDS)
    rows = read_rows(parser.parse_args().results)
    print("| case | time | HBM | model | miss | L2 | requested |", "|---" * 7 + "|", sep="\n")
    for row in rows:
        print(f"| {' | '.join(row.cells())} |")
    print()
    held = []
    for name, figure, low, high in claims(rows):
        held.append(low <= figure <= high)
        print(f"{'holds' if held[-1] else 'FAILS'}  {name}: {figure:.3f} ({low:g} to {high:g})")
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
