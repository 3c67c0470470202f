"""How long `attnbench --help` and `attnbench plan` take, on small, large and refused sweeps.

Usage: python tools/plan_speed.py
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

RUNS = 7


def matrix(lengths: int, more: str = "") -> str:
    return (
        "matrix:\n  impl: [flash, flash-portable, sdpa, sdpa-cudnn, naive]\n"
        "  head_dim: [32, 64, 96, 128, 256]\n  causal: [false, true]\n  pass: [forward, backward]\n"
        f"  seq_len: {[128 * (step + 1) for step in range(lengths)]}\n{more}"
    )


def models(contexts: int) -> str:
    return (
        "matrix:\n  impl: [flash, sdpa, flashinfer, fla, cudnn, naive]\n"
        "  model: [qwen3.5-35b, deepseek-v3.2, gemma4-31b, gpt-oss-120b, glm-5]\n"
        f"  requests: {[f'32q1s{step + 1}k' for step in range(contexts)]}"
    )


def alias_bomb() -> str:
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["x-0: &a0 [1]", *levels])


# (what, sweep, arguments, exit status, target in seconds)
TRIALS = [
    ("--help", None, ["--help"], 0, 0.7),
    ("plan, shipped sweeps", None, ["plan"], 0, 0.7),
    ("plan, 10,000 cases", matrix(100), ["plan"], 0, 2),
    ("plan --json, 10,000 cases", matrix(100), ["plan", "--json"], 0, 2),
    ("plan, models, 25 contexts", models(25), ["plan"], 0, 1),
    ("plan, models, 250 contexts", models(250), ["plan"], 0, 3),
    ("refusing 100,100 cases", matrix(1001), ["plan"], 2, 1),
    ("refusing 2 MB", matrix(1, "# padding\n" * 200_000), ["plan"], 2, 1),
    ("refusing 300,000 values", matrix(1, f"  batch: {[1] * 300_000}"), ["plan"], 2, 1),
    ("refusing an alias bomb", alias_bomb(), ["plan"], 2, 1),
    ("refusing deep nesting", "matrix: " + "[" * 900_000, ["plan"], 2, 1),
]


def seconds(arguments: list[str], folder: str, status: int) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "attnbench", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{arguments} exited with {done.returncode}: {done.stderr}")
    return time.perf_counter() - started


def main() -> None:
    missed = False
    with TemporaryDirectory() as folder:
        for what, sweep, arguments, status, target in TRIALS:
            if sweep:
                Path(folder, "sweep.yaml").write_text(sweep)
                arguments = [*arguments, "sweep.yaml"]
            took = median(seconds(arguments, folder, status) for _ in range(RUNS))
            missed |= took > target
            print(f"{what:28}{took:5.2f} s  (target {target} s)")
    sys.exit(missed)


if __name__ == "__main__":
    main()
