"""Sets `flash` against cuDNN, from the JSON of one run, and exits 1 if a target is missed.

attnbench run prefill backward decode ragged --json > run.json
python tools/kernel_targets.py run.json
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

Case = dict[str, Any]

PEER = "sdpa-cudnn"
MOST_HOST_SECONDS = 35e-6
LEAST_RAGGED_SHARE = 0.9
RAGGED_LENGTHS = {1000: 1024, 4000: 4096, 4097: 4096, 16000: 16384}


class Target(NamedTuple):
    name: str
    sweep: str
    impl: str
    mean: float
    worst: float
    head_dims: tuple[int, ...] = (64, 128, 256)


TARGETS = [
    Target("forward, d=128", "prefill", "flash", 1.07, 1.03, (128,)),
    Target("forward, d=64 and 256", "prefill", "flash", 1.00, 0.95, (64, 256)),
    Target("backward", "backward", "flash", 1.00, 0.88),
    Target("decode", "decode", "flash", 1.02, 0.97),
    Target("forward, portable path", "prefill", "flash-portable", 0.80, 0.70),
]


class Run:
    def __init__(self, path: Path) -> None:
        self._cases = {(c["sweep"], c["id"]): c for c in json.loads(path.read_text())["cases"]}
        if failed := [case["id"] for case in self._cases.values() if case["status"] != "ok"]:
            sys.exit(f"not measured: {', '.join(failed)}")

    def of(self, sweep: str, impl: str) -> list[Case]:
        return [c for c in self._cases.values() if (c["sweep"], c["impl"]) == (sweep, impl)]

    def like(self, case: Case, old: str, new: str) -> Case:
        return self._cases[case["sweep"], case["id"].replace(old, new, 1)]

    def speedup(self, case: Case) -> float:
        return float(self.like(case, case["impl"], PEER)["seconds"] / case["seconds"])


def summary(run: Run) -> bool:
    print("| | geometric mean (target) | worst case (target) |\n|---|---|---|")
    met = True
    for target in TARGETS:
        cases = run.of(target.sweep, target.impl)
        ratios = [run.speedup(case) for case in cases if case["head_dim"] in target.head_dims]
        mean, worst = geometric_mean(ratios), min(ratios)
        print(
            f"| {target.name} | {mean:.2f} ({target.mean:.2f}) | {worst:.2f} ({target.worst:.2f}) |"
        )
        met &= mean >= target.mean and worst >= target.worst
    return met


def grid(run: Run) -> None:
    rows: defaultdict[str, list[str]] = defaultdict(list)
    for sweep in ("prefill", "backward"):
        for case in sorted(
            run.of(sweep, "flash"), key=lambda c: (c["head_dim"], c["causal"], c["seq_len"])
        ):
            cell = f"{case['flops_per_second'] / 1e12:.0f} ({run.speedup(case):.2f}×)"
            rows[f"{case['head_dim']}{' causal' if case['causal'] else ''}"].append(cell)
    print("\n| d | forward 1k | 4k | 16k | backward 1k | 4k | 16k |\n|---|---|---|---|---|---|---|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


def decode(run: Run) -> None:
    print("\n| batch, KV heads, keys | time | against cuDNN |\n|---|---|---|")
    for case in run.of("decode", "flash"):
        shape = f"{case['batch']}, {case['kv_heads']}, {case['kv_len'] // 1024}k"
        print(f"| {shape} | {case['seconds'] * 1e6:.1f} µs | {run.speedup(case):.2f}× |")


def host_time(run: Run) -> bool:
    met = True
    print()
    for sweep in ("prefill", "decode"):
        ours, theirs = (
            [c["host_seconds"] for c in run.of(sweep, impl)] for impl in ("flash", PEER)
        )
        print(
            f"Host time a call, {sweep}: {min(ours) * 1e6:.0f} to {max(ours) * 1e6:.0f} µs "
            f"(cuDNN: {min(theirs) * 1e6:.0f} to {max(theirs) * 1e6:.0f})"
        )
        met &= max(ours) <= MOST_HOST_SECONDS
    return met


def ragged(run: Run) -> bool:
    shares = []
    for case in run.of("ragged", "flash"):
        if aligned := RAGGED_LENGTHS.get(case["seq_len"]):
            twin = run.like(case, f"-N{case['seq_len']}-", f"-N{aligned}-")
            shares.append(case["flops_per_second"] / twin["flops_per_second"])
    print(f"Ragged lengths: {min(shares):.0%} to {max(shares):.0%} of the aligned rate")
    return bool(min(shares) >= LEAST_RAGGED_SHARE)


def main() -> None:
    run = Run(Path(sys.argv[1]))
    met = {"speed": summary(run)}
    grid(run)
    decode(run)
    met |= {"host time": host_time(run), "ragged lengths": ragged(run)}
    if missed := [name for name, holds in met.items() if not holds]:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
