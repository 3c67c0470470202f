"""How often the gate is wrong on a machine that is noisier than it expects.

    python tools/gate_noisy_machine.py [--gates 20000] [--seed 0]

The noise is synthetic and normal, in multiples of the usual spread between pairs. Exactly on the
threshold is the worst place for a change that deserves no red. Exits 1 if a promise is broken.
"""

import argparse
import math
import random
import sys
from typing import NamedTuple

from attnbench.core.pairs import MAX_PAIRS, Summary
from attnbench.gate.decide import TESTS_A_CASE
from attnbench.verdict.noise import pair_spread
from attnbench.verdict.paired import (
    FALSE_GREEN_RATE,
    FALSE_RED_RATE,
    Finding,
    compare,
    estimate_peers,
)

SECONDS, THRESHOLD = 1e-3, 0.02
TIMES_THE_USUAL_NOISE = (1, 3, 5, 10, 25, 100)


class Row(NamedTuple):
    name: str
    noisy: int  # cases, each with the slowdown
    slowdown: float
    quiet: int = 0  # unchanged cases beside them, with the usual noise

    @property
    def mistake(self) -> tuple[Finding, float]:
        """The wrong answer, and the rate that is promised for it."""
        is_too_slow = self.slowdown > THRESHOLD
        return ("within", FALSE_GREEN_RATE) if is_too_slow else ("beyond", FALSE_RED_RATE)


ROWS = (
    Row("red: one case on the threshold", 1, THRESHOLD),
    Row("red: four cases on the threshold", 4, THRESHOLD),
    Row("red: one on the threshold, beside three quiet ones", 1, THRESHOLD, quiet=3),
    Row("green: one case at twice the threshold", 1, 2 * THRESHOLD),
    Row("green: the same, beside three quiet ones", 1, 2 * THRESHOLD, quiet=3),
)


def gate(row: Row, times_usual: float, rng: random.Random) -> Finding:
    """No case drops out while another is in doubt."""
    usual = pair_spread(SECONDS)
    truths = [(math.log1p(row.slowdown), times_usual * usual)] * row.noisy
    truths += [(0.0, usual)] * row.quiet
    peers: list[list[Summary]] = [[] for _ in truths]
    for _ in range(MAX_PAIRS):
        for pairs, truth in zip(peers, truths, strict=True):
            pairs.append(Summary(seconds=SECONDS, log_ratio=rng.gauss(*truth)))
        findings = {
            compare(one, limit=THRESHOLD, ruled_out=2 * THRESHOLD, tests=TESTS_A_CASE * len(peers))
            for one in estimate_peers(peers, usual)
        }
        if "beyond" in findings or "doubtful" not in findings:
            return "beyond" if "beyond" in findings else "within"
    return "doubtful"


def mistake_rate(row: Row, times_usual: float, *, gates: int, seed: int) -> float:
    rng = random.Random(seed)
    return sum(gate(row, times_usual, rng) == row.mistake[0] for _ in range(gates)) / gates


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--gates", type=int, default=20_000, help="simulated gates a figure")
    parser.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())
    print("| mistake |", " | ".join(f"{times}×" for times in TIMES_THE_USUAL_NOISE), "| promised |")
    print("|---" * (2 + len(TIMES_THE_USUAL_NOISE)) + "|")
    kept = True
    for row in ROWS:
        rates = [mistake_rate(row, times, **options) for times in TIMES_THE_USUAL_NOISE]
        kept &= max(rates) <= row.mistake[1]
        cells = " | ".join(f"{rate:.2%}" for rate in (*rates, row.mistake[1]))
        print(f"| {row.name} | {cells} |", flush=True)
    return 0 if kept else 1


if __name__ == "__main__":
    sys.exit(main())
