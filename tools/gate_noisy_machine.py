"""How often the gate is red by mistake on a machine that is noisier than it expects.

    python tools/gate_noisy_machine.py [--gates 10000] [--seed 0]

The noise is synthetic and normal, in multiples of the usual spread between pairs. Exactly on the
threshold is the worst place for a change that deserves no red.
"""

import argparse
import math
import random

from attnbench.compare.statistics import MAX_PAIRS, Summary, compare, estimate_peers
from attnbench.gate.decide import TESTS_A_CASE
from attnbench.measure.gpu_noise import pair_spread

SECONDS, THRESHOLD = 1e-3, 0.02
TIMES_THE_USUAL_NOISE = (1, 2, 3, 5, 10, 25)
ROWS = ((1, 0.0), (1, THRESHOLD), (4, THRESHOLD))  # cases, and the slowdown of each


def is_red(cases: int, slowdown: float, times_usual: float, rng: random.Random) -> bool:
    """No case drops out while another is in doubt."""
    usual = pair_spread(SECONDS)
    peers: list[list[Summary]] = [[] for _ in range(cases)]
    for _ in range(MAX_PAIRS):
        for pairs in peers:
            log_ratio = rng.gauss(math.log1p(slowdown), times_usual * usual)
            pairs.append(Summary(seconds=SECONDS, log_ratio=log_ratio))
        findings = {
            compare(one, limit=THRESHOLD, ruled_out=2 * THRESHOLD, tests=TESTS_A_CASE * cases)
            for one in estimate_peers(peers, usual)
        }
        if "doubtful" not in findings or "beyond" in findings:
            return "beyond" in findings
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--gates", type=int, default=10_000, help="simulated gates a figure")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    print("| cases | slowdown |", " | ".join(f"{times}×" for times in TIMES_THE_USUAL_NOISE), "|")
    print("|---" * (2 + len(TIMES_THE_USUAL_NOISE)) + "|")
    for cases, slowdown in ROWS:
        reds = [
            sum(is_red(cases, slowdown, times, rng) for _ in range(arguments.gates))
            for times in TIMES_THE_USUAL_NOISE
        ]
        rates = " | ".join(f"{red / arguments.gates:.2%}" for red in reds)
        print(f"| {cases} | {slowdown:.0%} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
