"""Holds the IO model to the counters, case by case. docs/evidence.md sums it up.

    attnbench traffic traffic sram paper --json > traffic.json
    python tools/traffic_claims.py traffic.json

The model is today's, not the one in the file. Exits with 1 if a claim fails or lacks its cases.
"""

import argparse
import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import linear_regression
from typing import Any

from attnbench.core.results import Cost
from attnbench.sweep.load import load_sweep
from attnbench.sweep.model import Job
from attnbench.text import units

SWEEPS = ("traffic", "sram", "paper")
CONFIGS = Path(__file__).parents[1] / "configs" / "extra"
SHARED_SHAPE = re.compile("bf16/|B4-H64-|-d128")  # most cases have these
FOUR_L2S = 200e6
ALLOWED_MISS = {"forward": 0.10, "backward": 0.25}


@dataclass(frozen=True)
class Row:
    job: Job
    found: dict[str, Any]

    @property
    def model(self) -> Cost | None:
        return Cost(**self.found["model"]) if self.found["model"] else None

    @property
    def miss(self) -> float | None:
        return self.model.hbm_bytes / self.found["bytes"] - 1 if self.model else None

    def cells(self) -> list[str]:
        model = self.model
        return [
            f"`{SHARED_SHAPE.sub('', self.job.case.id)}`",
            units.seconds(self.found["seconds"]),
            units.size(self.found["bytes"]),
            units.size(model.hbm_bytes if model else None),
            units.MISSING if self.miss is None else f"{self.miss:+.1%}",
            units.size(self.found["l2_bytes"]),
            units.size(model.requested_bytes if model else None),
        ]


def read_rows(path: Path) -> list[Row]:
    sweeps = [load_sweep(CONFIGS / f"{name}.yaml", has_gpu=True) for name in SWEEPS]
    jobs = {job.name: job for sweep in sweeps for job in sweep.jobs}
    return [
        Row(jobs[name], found)
        for found in json.loads(path.read_text())["cases"]
        if (name := f"{found['sweep']}/{found['id']}") in jobs
        and found["bytes_source"] == "counters"
    ]


def power(rows: Sequence[Row], size: Callable[[Row], Any], key: str) -> float:
    if len(rows) < 2:
        return math.nan
    logs = [math.log(size(row)) for row in rows], [math.log(row.found[key]) for row in rows]
    return linear_regression(*logs).slope


def claims(rows: Sequence[Row]) -> Iterator[tuple[str, float, float, float]]:
    """Each one's name, its figure, and the bounds of that."""
    for impl, exponent in (("naive", 2), ("flash", 1)):
        own = [row for row in rows if row.job.case.impl == impl]
        for pass_, allowed in ALLOWED_MISS.items():
            large = [r for r in own if r.job.case.pass_ == pass_ and r.found["bytes"] >= FOUR_L2S]
            worst = max((row.miss or 0.0 for row in large), key=abs, default=math.nan)
            yield f"{impl} {pass_}: the worst miss of {len(large)} cases", worst, -allowed, allowed
        plain = f"traffic/{impl}/forward/bf16/B4-H64-N{{}}-d128"
        line = [row for row in own if row.job.name == plain.format(row.job.case.seq_len)]
        found = power(line, lambda row: row.job.case.seq_len, "peak_bytes")
        yield f"{impl}: peak memory's power of N", found, exponent - 0.1, exponent + 0.1
    budgets = [row for row in rows if row.job.sweep == "sram" and row.job.case.knobs]
    found = power(budgets, lambda row: dict(row.job.case.knobs)["sram_kb"], "l2_bytes")
    yield "flash-v1: L2 bytes' power of M", found, -1.2, -0.8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    rows = read_rows(parser.parse_args().report)
    print("| case | time | HBM | model | miss | L2 | requested |", "|---" * 7 + "|", sep="\n")
    for row in sorted(rows, key=lambda row: (row.job.sweep, row.job.case.impl, row.job.case.pass_)):
        print(f"| {' | '.join(row.cells())} |")
    print()
    held = []
    for name, figure, low, high in claims(rows):
        held.append(low <= figure <= high)
        print(f"{'holds' if held[-1] else 'FAILS'}  {name}: {figure:.3f} ({low:g} to {high:g})")
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
