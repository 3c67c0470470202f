"""Real gates on this machine's GPU, in a scratch git repository.

    python tools/gate_live.py --out DIR [PART...]

identical  gates identical code again and again, 10 µs and autotuned kernels included: none is red
change     a kernel that recomputes one key block in about 12: red, with the case named
causes     an extra launch, and then a register spill: red, with that cause named first
short      a 15 µs kernel that idles for 3% longer: red within 60 s
three      five SDPA shapes of 15 to 820 µs idle for 3% longer: all red within 90 s
one        the same for 1% longer, at a threshold of 0.5%: red from 45 µs within 90 s
forty      times a gate of 40 cases, after a run that warms the caches: within 90 s
noise      records 10 pairs of 16 cases for `gate_replay.py` (only if asked for)

`identical` also pools its gates' first pairs into a smaller file for `gate_replay.py`.
`--device cpu` tries the script itself on small shapes, and its figures mean nothing.
Exits 1 if a part misses its target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from attnbench.project.git import git
from attnbench.store.saved_gates import dump_recording, read_recording
from attnbench.verdict.paired import PAIRS_FOR_GREEN

KERNELS = Path(__file__).with_name("gate_live_kernels.py")
# Starting a loop one block early computes the first key block twice.
THE_CHANGE = {"range(0, end,": "range(-BLOCK_N, end,", "range(0, BLOCK,": "range(-BLOCK, BLOCK,"}
THE_WAIT = {"WAIT_CYCLES = 2400": "WAIT_CYCLES = 3280"}
# By the words that must name the cause.
THE_CAUSES = {
    "kernel added": {"    )\n    return out": "    )\n    return out.mul_(1)"},
    "spills 0 to": {'"num_stages": 2}': '"num_stages": 2, "maxnreg": 128}'},
}
FORTY_SECONDS = 90
SHORT_SECONDS = 60
NOISE_PAIRS = 10
FIVE_SECONDS = 90


class Shape(NamedTuple):
    impl: str
    batch: int
    heads: int
    seq_len: int
    head_dim: int
    causal: bool = False


SIZES = [(1, 4, 256), (2, 16, 1024), (4, 16, 1024), (4, 16, 2048), (2, 16, 4096)]
GPU_SWEEPS = {
    "identical": [
        Shape("fixed", 1, 4, 256, 128),
        Shape("fixed", 1, 16, 512, 64, causal=True),
        Shape("sdpa", 1, 4, 256, 128),
        Shape("autotuned", 4, 16, 1024, 64),
        Shape("fixed", 4, 16, 2048, 128),
    ],
    # 10 and 12 key blocks. The compiler wins some of the extra one back.
    "change": [Shape("fixed", 8, 16, seq_len, 128) for seq_len in (1280, 1536)],
    "short": [Shape("waiting", 1, 16, 512, 64, causal=True)],
    "five": [
        Shape("spinning", batch, 16, *rest)
        for batch, *rest in (
            (1, 768, 64),
            (4, 1024, 64),
            (4, 1024, 128),
            (4, 2048, 128),
            (4, 4096, 128),
        )
    ],
    "forty": [
        Shape(impl, *size, head_dim, causal)
        for impl, size, head_dim, causal in product(
            ("fixed", "sdpa"), SIZES, (64, 128), (False, True)
        )
    ],
    # One case for each kernel that `forty` compiles.
    "warm": [Shape("fixed", *SIZES[0], *rest) for rest in product((64, 128), (False, True))],
    "noise": [
        *(Shape("fixed", *size, *rest) for size in SIZES for rest in ((128, False), (64, True))),
        *(Shape("sdpa", *size, 128) for size in SIZES),
        Shape("autotuned", 4, 16, 1024, 64),
    ],
}
CPU_SWEEP = [
    Shape("eager", 1, 2, 256, 64),
    Shape("sdpa", 1, 2, 256, 64),
    Shape("fixed", 1, 1, 256, 64, causal=True),
    Shape("autotuned", 1, 1, 128, 64),
]


class Scratch:
    """A repository whose `main` has the kernels, and whose branches slow them."""

    def __init__(self, path: Path, device: str, out: Path) -> None:
        self.path, self.device, self.out = path, device, out
        (path / "configs").mkdir()
        (path / "src").mkdir()
        (path / "asv.conf.json").write_text(json.dumps({"attnbench": {"sources": ["src"]}}))
        for name, shapes in GPU_SWEEPS.items():
            text = _sweep(device, shapes if device == "cuda" else CPU_SWEEP)
            (path / "configs" / f"{name}.yaml").write_text(text)
        source = KERNELS.read_text()
        git(path, "init", "--initial-branch=main")
        self._commit("Add the kernels", source)
        self.branch("change", source, THE_CHANGE)
        self.branch("wait", source, THE_WAIT)

    def branch(self, name: str, source: str, edits: dict[str, str]) -> None:
        git(self.path, "switch", "--create", name, "main")
        for old, new in edits.items():
            if source.count(old) != 1:
                raise SystemExit(f"{KERNELS} no longer has one {old!r}")
            source = source.replace(old, new)
        self._commit("Slow a kernel down", source)

    def _commit(self, subject: str, source: str) -> None:
        (self.path / "src" / "live_kernels.py").write_text(source)
        git(self.path, "add", "--all")
        identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@invalid")
        git(self.path, *identity, "commit", "--no-gpg-sign", "--message", subject)

    def attnbench(self, name: str, *arguments: str) -> tuple[dict[str, Any], float]:
        """The command's JSON and its wall time. Its progress goes to `<name>.log`."""
        log = self.out / f"{name}.log"
        started = time.monotonic()
        with log.open("w") as stderr:
            command = [sys.executable, "-m", "attnbench", *arguments, "--json"]
            done = subprocess.run(
                command, cwd=self.path, env=_environment(), stdout=subprocess.PIPE, stderr=stderr
            )
        if not done.stdout:
            raise SystemExit(f"{name} exited with {done.returncode}:\n{log.read_text()}")
        (self.out / f"{name}.report.json").write_bytes(done.stdout)
        return json.loads(done.stdout), time.monotonic() - started

    def gate(
        self, name: str, sweep: str, *options: str, head: str = "main"
    ) -> tuple[dict[str, Any], float]:
        files = ("--save", f"{self.out / name}.json", "--markdown", f"{self.out / name}.md")
        report, seconds = self.attnbench(
            name, "gate", sweep, "--base", "main", "--head", head, *files, *options
        )
        pairs = max(case["pairs"] for case in report["cases"])
        say(f"{name}: {report['verdict']} ({report['reason']}), {pairs} pairs, {seconds:.1f} s")
        for case in report["cases"]:
            if case["verdict"] != "same":
                say(f"  {case['verdict']} {case['id']}: {case['reason']}")
        return report, seconds


def _environment() -> dict[str, str]:
    """Ours, with a relative PYTHONPATH made good for another folder."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(str(Path(e).resolve()) for e in entries)}


def _sweep(device: str, shapes: list[Shape]) -> str:
    first, *rest = (shape._asdict() for shape in shapes)
    names = ("fixed", "waiting", "spinning", "autotuned", "eager")
    own = {name: f"live_kernels:{name}" for name in names}
    matrix = {**first, "include": rest}
    return yaml.safe_dump({"device": device, "implementations": own, "matrix": matrix})


def identical(scratch: Scratch, gates: int) -> bool:
    names = [f"identical-{number}" for number in range(1, gates + 1)]
    verdicts: Counter[str] = Counter()
    for name in names:
        report, _ = scratch.gate(name, "identical", "--budget", "40")
        verdicts[report["verdict"]] += 1
        if scratch.device == "cuda" and not _all_timed(report):
            return False  # the other gates would waste the card's time
    # Only the pairs that every gate takes: the later ones were taken for being doubtful.
    pooled, *others = (read_recording(scratch.out / f"{name}.json") for name in names)
    for case, *again in zip(pooled.cases, *(other.cases for other in others), strict=True):
        case.pairs = [pair for log in (case, *again) for pair in log.pairs[:PAIRS_FOR_GREEN]]
    (scratch.out / "identical-pooled.json").write_text(dump_recording(pooled))
    say(f"{gates} gates of identical code: {dict(verdicts)}")
    return not verdicts["fail"]


def change(scratch: Scratch) -> bool:
    report, _ = scratch.gate("change", "change", "--budget", "40", head="change")
    caught = [c["metrics"]["time"]["ratio"] for c in report["cases"] if c["verdict"] == "slower"]
    return any(1.03 <= ratio <= 1.05 or scratch.device == "cpu" for ratio in caught)


def causes(scratch: Scratch) -> bool:
    named = []
    for number, (words, edits) in enumerate(THE_CAUSES.items()):
        scratch.branch(name := f"cause-{number}", KERNELS.read_text(), edits)
        report, _ = scratch.gate(name, "change", "--budget", "40", head=name)
        named += [
            case["verdict"] == "slower" and any(words in line for line in case["causes"][:1])
            for case in report["cases"]
        ]
    return all(named) or scratch.device == "cpu"


def short(scratch: Scratch) -> bool:
    report, seconds = scratch.gate("short", "short", "--budget", str(SHORT_SECONDS), head="wait")
    is_caught = report["verdict"] == "fail" and seconds <= SHORT_SECONDS
    return is_caught or scratch.device == "cpu"


def five(scratch: Scratch, share: float, threshold: str, shortest: float, budget: float) -> bool:
    """Every case that takes at least `shortest` must be red."""
    git(scratch.path, "switch", "main")
    cycles = {
        (case["batch"], case["seq_len"], case["head_dim"]): round(
            share * case["seconds"] * (case["conditions"]["max_sm_mhz"] or 0) * 1e6
        )
        for case in scratch.attnbench("five", "run", "five")[0]["cases"]
    }
    name = f"five-{share:g}"
    scratch.branch(name, KERNELS.read_text(), {"int] = {}": f"int] = {cycles}"})
    options = "--threshold", threshold, "--budget", str(budget)
    report, seconds = scratch.gate(name, "five", *options, head=name)
    due = [c for c in report["cases"] if (c["metrics"]["time"]["base"] or 1) >= shortest]
    is_caught = all(case["verdict"] == "slower" for case in due) and seconds <= FIVE_SECONDS
    return is_caught or scratch.device == "cpu"


def forty(scratch: Scratch) -> bool:
    scratch.attnbench("warm", "run", "warm")
    report, seconds = scratch.gate("forty", "forty", "--budget", str(FORTY_SECONDS + 20))
    complete = scratch.device == "cpu" or _all_timed(report)
    return complete and report["verdict"] == "pass" and seconds <= FORTY_SECONDS


def noise(scratch: Scratch) -> bool:
    report, _ = scratch.gate("noise", "noise", "--min-pairs", str(NOISE_PAIRS))
    return bool(report["verdict"] != "fail")


def _all_timed(report: dict[str, Any]) -> bool:
    return all(case["metrics"]["time"]["ratio"] for case in report["cases"])


def say(text: str) -> None:
    print(text, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["change", "short", "identical", "forty"])
    parser.add_argument("--out", type=Path, required=True, help="for saved gates, reports and logs")
    parser.add_argument("--gates", type=int, default=10, help="how many `identical` runs")
    parser.add_argument("--budget", type=float, default=85, help="of `three` and `one`")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    arguments = parser.parse_args()
    parts = {
        "identical": lambda scratch: identical(scratch, arguments.gates),
        "change": change,
        "causes": causes,
        "short": short,
        "three": lambda scratch: five(scratch, 0.03, "2%", 0, arguments.budget),
        "one": lambda scratch: five(scratch, 0.01, "0.5%", 40e-6, arguments.budget),
        "forty": forty,
        "noise": noise,
    }
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    all_met = True
    with tempfile.TemporaryDirectory() as folder:
        scratch = Scratch(Path(folder), arguments.device, arguments.out.resolve())
        for part in arguments.parts:
            met = parts[part](scratch)
            say(f"{part}: {'met' if met else 'MISSED'}\n")
            all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
