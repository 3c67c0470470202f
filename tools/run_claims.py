"""Checks on a GPU what the manual says of one-offs, of causes and of the timing modes.

    python tools/run_claims.py [PART...]

modes    times flash cold, warm and sustained, beside do_bench, 30 calls and a plain loop
one-off  three implementations from the command line, in under 20 s once `modes` has compiled them
causes   a gate names a planted extra launch and a planted spill
trace    `exec --trace` holds the GPU's kernels

It exits with 1 if a claim is missed. Without a GPU it only tries itself, on small shapes: those
figures mean nothing, and no claim is judged.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import attnbench
from attnbench import units
from attnbench.measure.environment import probe_environment
from attnbench.project.git import git

ON_GPU = probe_environment().gpu is not None
DEVICE = "cuda" if ON_GPU else "cpu"
OURS = "flash" if ON_GPU else "naive"
# Batch, heads and length, at d=128. The short one fits in L2, and the long one meets the power cap.
SHORT, LONG = ((1, 16, 1536), (4, 16, 4096)) if ON_GPU else ((1, 2, 128), (1, 2, 256))
ONE_OFF_SECONDS, LOOP_SECONDS, LOOP_AGREEMENT, REST_SECONDS = 20, 3, 0.03, 0.5
PAPERS_CALLS = 30

PLANTED = """\
import gate_live_kernels as kernels

def extra(q, k, v, causal):
    out = kernels.fixed(q, k, v, causal)
    return out.mul_(1) if {planted} else out

def spill(q, k, v, causal):
    limit = dict(maxnreg=128) if {planted} else dict()
    return kernels._launch(kernels.attention_kernel, q, k, v, causal, **kernels.TILES, **limit)
"""
PLANTED_SHAPE = "batch: 8, heads: 16, N: 1k" if ON_GPU else "heads: 1, N: 128"
PLANTED_SWEEP = f"""\
device: {DEVICE}
implementations: {{extra: "planted:extra", spill: "planted:spill"}}
matrix: {{impl: [extra, spill], d: 128, {PLANTED_SHAPE}}}
"""

missed: list[str] = []


def claim(text: str, holds: bool) -> None:
    print(f"{'not judged' if not ON_GPU else 'met' if holds else 'MISSED'}: {text}")
    if ON_GPU and not holds:
        missed.append(text)


def axes_of(shape: tuple[int, int, int]) -> dict[str, int]:
    return dict(zip(("batch", "heads", "N", "d"), (*shape, 128), strict=True))


def command(folder: Path, *words: object) -> str:
    done = subprocess.run(
        [sys.executable, "-m", "attnbench", *map(str, words)],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    print(f"$ attnbench {' '.join(map(str, words))}\nexit status {done.returncode}")
    if done.returncode > 1 or (done.returncode and not done.stdout):
        print(done.stderr[-1500:])
    return done.stdout


def modes(folder: Path) -> None:
    def own_sdpa(q: Any, k: Any, v: Any, causal: bool) -> Any:
        import torch

        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    results = attnbench.run(
        impl=[OURS, own_sdpa],
        timing=["cold", "warm"],
        include=[
            {**axes_of(SHORT), "impl": OURS},
            {**axes_of(LONG), "timing": ["cold", "warm", "sustained"]},
        ],
    )
    done = subprocess.run(
        [sys.executable, __file__, "--other-timers"], stdout=subprocess.PIPE, check=True
    )
    others = json.loads(done.stdout)
    for row in results.rows:
        if row["status"] != "ok":
            claim(f"{row['id']} runs ({row['status']}: {row['reason']})", False)
            continue
        theirs = others[f"{row['impl']} {row['seq_len']}"]
        print(f"{row['id']}: {row['seconds'] * 1e6:.1f} µs by {row['timer']}")
        gaps = (f"{row['seconds'] / each - 1:+.1%} on {name}" for name, each in theirs.items())
        print(f"  {', '.join(gaps)}; {row['conditions']['sm_mhz']} MHz", end=" ")
        print(row["conditions"]["throttled"], f"{row['launches']} launches")
        if row["timing"] != "warm":
            for kernel in row["kernels"]:
                print("   ", {**kernel, "name": kernel["name"][:40]})
        if row["timing"] == "sustained":
            print("  samples:", *(f"{sample * 1e6:.1f}" for sample in row["samples"]))
            agrees = abs(row["seconds"] / theirs["a plain loop"] - 1) <= LOOP_AGREEMENT
            claim(f"{row['impl']}, sustained, is within 3% of a plain loop", agrees)
            watts = (row["joules"] or 0) / row["seconds"]
            claim(f"its energy is read: {units.energy(row['joules'])}, {watts:.0f} W", watts > 0)
    for name, theirs in others.items():
        print(f"{name}:", ", ".join(f"{key} {each * 1e6:.1f} µs" for key, each in theirs.items()))


def other_timers() -> None:
    """In a process of its own, which is gone from the card before the next part."""
    import torch
    from torch.utils.benchmark import Timer
    from triton.testing import do_bench

    import attnkernels

    def plain_loop(call: Callable[[], object]) -> float:
        calls, started = 0, time.perf_counter()
        while time.perf_counter() - started < LOOP_SECONDS:
            call()
            calls += 1
        if ON_GPU:
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / calls

    timers: dict[str, Callable[[Any], float]] = {
        "30 calls": lambda call: Timer("f()", globals={"f": call}).timeit(PAPERS_CALLS).mean
    }
    if ON_GPU:
        timers["do_bench"] = lambda call: do_bench(call, return_mode="median") / 1e3
    ours = getattr(attnkernels, f"{OURS}_attention")
    sdpa = torch.nn.functional.scaled_dot_product_attention
    found: dict[str, dict[str, float]] = {}
    for name, function, shape in (
        (OURS, ours, SHORT),
        (OURS, ours, LONG),
        ("own_sdpa", sdpa, LONG),
    ):
        dtype = torch.bfloat16 if ON_GPU else torch.float32
        call = partial(function, *torch.randn(3, *shape, 128, device=DEVICE, dtype=dtype))
        call()
        own = found[f"{name} {shape[2]}"] = {}
        for label, timer in (
            timers | ({"a plain loop": plain_loop} if shape is LONG else {})
        ).items():
            time.sleep(REST_SECONDS)
            own[label] = timer(call)
    print(json.dumps(found))


def one_off(folder: Path) -> None:
    axes = [f"{axis}={size}" for axis, size in axes_of(LONG).items()]
    three = f"impl={OURS},sdpa,sdpa-flash"
    started = time.monotonic()
    print(command(folder, "run", three, *axes, "--gpus", "all", "--save", "run.json"))
    seconds = time.monotonic() - started
    statuses = [row["status"] for row in attnbench.load(folder / "run.json").rows]
    claim(f"a one-off in {seconds:.1f} s", seconds < ONE_OFF_SECONDS and statuses == ["ok"] * 3)


def causes(folder: Path) -> None:
    for name in ("src", "configs"):
        (folder / name).mkdir()
    (folder / "asv.conf.json").write_text(json.dumps({"attnbench": {"sources": ["src"]}}))
    (folder / "configs" / "planted.yaml").write_text(PLANTED_SWEEP)
    shutil.copy(Path(__file__).with_name("gate_live_kernels.py"), folder / "src")
    (folder / "src" / "planted.py").write_text(PLANTED.format(planted=False))
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@invalid")
    git(folder, *identity, "commit", "--no-gpg-sign", "--message", "Add the kernels")
    (folder / "src" / "planted.py").write_text(PLANTED.format(planted=True))
    report = json.loads(command(folder, "gate", "--base", "main", "--budget", 25, "--json"))
    for case, words in zip(report["cases"], ("kernel added", "spills 0 to"), strict=True):
        print(f"{case['verdict']} {case['id']}, {case['pairs']} pairs: {case['reason']}")
        print(*(f"  {line}" for line in (*case["causes"], case["command"])), sep="\n")
        is_named = any(words in line for line in case["causes"][:1])
        if not is_named:
            print(case["kernels"])
        claim(f"it is red, and {words!r} comes first", case["verdict"] == "slower" and is_named)


def trace(folder: Path) -> None:
    axes = [f"{axis}={size}" for axis, size in axes_of(LONG).items()]
    command(folder, "exec", f"impl={OURS}", *axes, "--repeat", 3, "--trace", "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    kernels = [event["name"] for event in events if event.get("cat") == "kernel"]
    claim(f"the trace of three calls has their kernels: {kernels}", len(kernels) >= 3)


PARTS = {"modes": modes, "one-off": one_off, "causes": causes, "trace": trace}


def main(names: list[str]) -> None:
    if unknown := set(names) - PARTS.keys():
        sys.exit(f"no part {min(unknown)}\n\n{__doc__}")
    sys.stdout.reconfigure(line_buffering=True)
    print(probe_environment())
    for name in names or PARTS:
        print(f"\n=== {name}")
        started = time.monotonic()
        try:
            with tempfile.TemporaryDirectory(prefix="attnbench-") as folder:
                PARTS[name](Path(folder))
        except Exception:
            traceback.print_exc(file=sys.stdout)
            missed.append(f"{name} ran to its end")
        print(f"=== {name} took {time.monotonic() - started:.1f} s")
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    other_timers() if sys.argv[1:] == ["--other-timers"] else main(sys.argv[1:])
