"""How often the gate is red, green or undecided, on recorded noise with slowdowns planted in it.

    python tools/gate_replay.py [FILE] [--gates 2000] [--seed 0]

FILE is a saved gate of identical code: `attnbench gate --base HEAD --min-pairs 10 --save FILE`.
Each simulated gate runs the product's own schedule and rule. Where the product would start a
process pair, it draws a whole recorded pair, and swaps its sides at random.
Exits 1 if a row misses its target.
"""

import argparse
import math
import random
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from attnbench.core.pairs import MAX_PAIRS
from attnbench.gate.decide import decide
from attnbench.gate.schedule import unsettled
from attnbench.store.saved_gates import CaseLog, Pair, PairedRound, Recording, read_recording

RECORDED_NOISE = Path(__file__).parent / "data" / "h100-same-code.json"


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    threshold: float = 0.02
    slowdown: float = 0.0  # planted on one case, taking each in turn
    above: float = 0.0  # seconds: only longer cases get the slowdown
    noise: float = 0.0  # added between pairs, on every case
    red: tuple[float, float] = (0, 1)  # the target's bounds
    green: tuple[float, float] = (0, 1)


ROWS = (
    Row(name="nothing", red=(0, 0.001), green=(0.95, 1)),
    Row(name="3% on one case above 12 µs", slowdown=0.03, above=12e-6, red=(0.95, 1)),
    Row(
        name="1% on one case above 40 µs, threshold 0.5%",
        threshold=0.005,
        slowdown=0.01,
        above=40e-6,
        red=(0.9, 1),
    ),
    Row(name="exactly the threshold on one case", slowdown=0.02, red=(0, 0.005)),
    Row(name="nothing, threshold 0.5%", threshold=0.005, red=(0, 0.005)),
    Row(name="4% on one case, 3% more noise on all", slowdown=0.04, noise=0.03, green=(0, 0.05)),
)


@dataclass(frozen=True)
class Rates:
    red: float
    green: float
    pairs: float  # a case, on average

    def meet(self, row: Row) -> bool:
        return row.red[0] <= self.red <= row.red[1] and row.green[0] <= self.green <= row.green[1]


def swapped(pair: Pair) -> Pair:
    def swap(rounds: tuple[PairedRound, ...]) -> tuple[PairedRound, ...]:
        return tuple(
            PairedRound(
                first="head" if each.first == "base" else "base", base=each.head, head=each.base
            )
            for each in rounds
        )

    return Pair(
        rounds=swap(pair.rounds),
        host_rounds=swap(pair.host_rounds),
        peak_bytes=pair.peak_bytes and pair.peak_bytes[::-1],
        figures={name: both[::-1] for name, both in pair.figures.items()},
        conditions=pair.conditions,
    )


def slowed(pair: Pair, factor: float) -> Pair:
    if factor == 1:
        return pair
    rounds = tuple(
        each.model_copy(update={"head": tuple(sample * factor for sample in each.head)})
        for each in pair.rounds
    )
    return Pair(**{**{name: getattr(pair, name) for name in Pair.model_fields}, "rounds": rounds})


def simulate(noise: Recording, row: Row, *, gates: int, seed: int) -> Rates:
    rng = random.Random(seed)
    cases = [case for case in noise.cases if case.pairs and case.pairs[0].rounds]
    pools = [(case.pairs, [swapped(pair) for pair in case.pairs]) for case in cases]
    recorded_pairs = min(len(case.pairs) for case in cases)
    targets = [index for index, case in enumerate(cases) if can_be_planted(case, row)]
    if not targets:
        raise SystemExit(f"the file has no case for the row {row.name!r}")
    verdicts: Counter[str] = Counter()
    pairs = 0
    for number in range(gates):
        target = targets[number % len(targets)]
        fresh = [
            case.model_copy(
                update={"pairs": [], "most_pairs": MAX_PAIRS, "threshold": row.threshold}
            )
            for case in cases
        ]
        gate = Recording(cases=fresh)
        for due in unsettled(gate):
            # One draw for all cases keeps whatever they shared in that pair of processes.
            swap, drawn = rng.randrange(2), rng.randrange(recorded_pairs)
            for index in due:
                factor = (1 + row.slowdown * (index == target)) * math.exp(rng.gauss(0, row.noise))
                gate.cases[index].pairs.append(slowed(pools[index][swap][drawn], factor))
            pairs += len(due)
        verdicts[decide(gate).verdict] += 1
    return Rates(verdicts["fail"] / gates, verdicts["pass"] / gates, pairs / gates / len(cases))


def can_be_planted(case: CaseLog, row: Row) -> bool:
    return not case.control and case.pairs[0].by_medians.seconds > row.above


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", nargs="?", type=Path, default=RECORDED_NOISE)
    parser.add_argument("--gates", type=int, default=2000, help="simulated gates a row")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    noise = read_recording(arguments.file)
    print(f"{len(noise.cases)} cases on {noise.device}, {arguments.gates} gates a row\n")
    print("| planted | red | green | pairs a case | target |\n|---|---|---|---|---|")
    all_met = True
    for row in ROWS:
        rates = simulate(noise, row, gates=arguments.gates, seed=arguments.seed)
        all_met &= rates.meet(row)
        figures = f"{rates.red:.2%} | {rates.green:.2%} | {rates.pairs:.1f}"
        print(f"| {row.name} | {figures} | {'met' if rates.meet(row) else 'MISSED'} |", flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
