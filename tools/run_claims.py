"""Checks on a GPU what the manual says of one-offs, of causes and of the timing modes.

    python tools/run_claims.py [PART...]

trace    `exec --trace` holds the GPU's kernels. The later parts' kernels compile meanwhile
modes    times flash cold, warm and sustained, beside do_bench, 30 calls and a plain loop
one-off  three implementations from the command line, in under 20 s once `trace` has compiled them
causes   a gate names a planted extra launch and a planted spill

A part that fails or hangs does not stop the others. It exits with 1 if a claim is missed.
Without a GPU it only tries itself, on small shapes: no figure means anything, and none is judged.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from math import inf
from pathlib import Path
from typing import Any

import attnbench
from attnbench.measure.environment import probe_environment
from attnbench.project.git import git
from attnbench.text import units

ON_GPU = probe_environment().gpu is not None
DEVICE = "cuda" if ON_GPU else "cpu"
OURS = "flash" if ON_GPU else "naive"
# Batch, heads and length, at d=128. The short one fits in L2, and the long one meets the power cap.
SHORT, LONG = ((1, 16, 1536), (4, 16, 4096)) if ON_GPU else ((1, 2, 128), (1, 2, 256))
ONE_OFF_SECONDS, LOOP_SECONDS, LOOP_AGREEMENT, REST_SECONDS = 20, 3, 0.03, 0.5
PAPERS_CALLS = 30
MODEL = ("model=llama3-8b", "N=4k" if ON_GPU else "N=128")
PATIENCE = 60  # seconds for any one process

PLANTED = """\
import gate_live_kernels as kernels

def extra(q, k, v, causal):
    out = kernels.fixed(q, k, v, causal)
    return out.mul_(1) if {planted} else out

def spill(q, k, v, causal):
    limit = dict(maxnreg=128) if {planted} else dict()
    return kernels._launch(kernels.attention_kernel, q, k, v, causal, **kernels.TILES, **limit)
"""
PLANTED_SHAPE = (8, 16, 1024) if ON_GPU else (1, 1, 128)
PLANTED_SWEEP = f"""\
device: {DEVICE}
implementations: {{extra: "planted:extra", spill: "planted:spill"}}
matrix: {{impl: [extra, spill], d: 128, batch: %d, heads: %d, N: %d}}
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
        timeout=PATIENCE,
    )
    print(f"$ attnbench {' '.join(map(str, words))}\nexit status {done.returncode}")
    if done.returncode > 1 or (done.returncode and not done.stdout):
        print(done.stderr[-1000:])
    return done.stdout


@cache
def started(job: str) -> subprocess.Popen[str]:
    """One of `JOBS`, in a process of its own: nothing may hold the card while attnbench times."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, __file__, job], text=True, **pipes)


def finished(job: str) -> str:
    """What it printed, even if it then failed."""
    process = started(job)
    with suppress(subprocess.TimeoutExpired):
        return process.communicate(timeout=PATIENCE)[0]
    process.kill()
    return process.communicate()[0]


def modes(folder: Path) -> None:
    def own_sdpa(q: Any, k: Any, v: Any, causal: bool) -> Any:
        import torch

        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    others: dict[str, dict[str, float]] = {}
    for line in finished("--other-timers").splitlines():
        if line.startswith("{"):
            others |= json.loads(line)
    for name, theirs in others.items():
        print(f"{name}:", ", ".join(f"{key} {each * 1e6:.1f} µs" for key, each in theirs.items()))
    results = attnbench.run(
        impl=[OURS, own_sdpa],
        timing=["cold", "warm"],
        include=[
            {**axes_of(SHORT), "impl": OURS},
            {**axes_of(LONG), "timing": ["cold", "warm", "sustained"]},
        ],
        timeout=PATIENCE / 3,
    )
    for row in results.rows:
        if row["status"] != "ok":
            claim(f"{row['id']} runs ({row['status']}: {row['reason']})", False)
            continue
        theirs = others.get(f"{row['impl']} {row['seq_len']}", {})
        print(f"{row['id']}: {row['seconds'] * 1e6:.1f} µs by {row['timer']}")
        gaps = (f"{row['seconds'] / each - 1:+.1%} on {name}" for name, each in theirs.items())
        print(f"  {', '.join(gaps)}; {row['conditions']['sm_mhz']} MHz", end=" ")
        print(row["conditions"]["throttled"], f"{row['launches']} launches")
        if not row["timing"]:
            for kernel in row["kernels"]:
                print("   ", {**kernel, "name": kernel["name"][:40]})
        if row["timing"] == "sustained":
            print("  samples:", *(f"{sample * 1e6:.1f}" for sample in row["samples"]))
            agrees = abs(row["seconds"] / theirs.get("a plain loop", inf) - 1) <= LOOP_AGREEMENT
            claim(f"{row['impl']}, sustained, is within 3% of a plain loop", agrees)
            watts = (row["joules"] or 0) / row["seconds"]
            claim(f"its energy is read: {units.energy(row['joules'])}, {watts:.0f} W", watts > 0)


def other_timers() -> None:
    """Compiles at once, and times when its standard input closes."""
    import torch
    from torch.utils.benchmark import Timer
    from triton.testing import do_bench

    import attnkernels

    def plain_loop(call: Callable[[], object]) -> float:
        calls, began = 0, time.perf_counter()
        while time.perf_counter() - began < LOOP_SECONDS:
            call()
            calls += 1
        if ON_GPU:
            torch.cuda.synchronize()
        return (time.perf_counter() - began) / calls

    timers: dict[str, Callable[[Any], float]] = {
        "30 calls": lambda call: Timer("f()", globals={"f": call}).timeit(PAPERS_CALLS).mean
    }
    if ON_GPU:
        timers["do_bench"] = lambda call: do_bench(call, return_mode="median") / 1e3
    ours = getattr(attnkernels, f"{OURS}_attention")
    sdpa = torch.nn.functional.scaled_dot_product_attention
    torch.set_num_threads(1)  # as in a worker on a CPU
    dtype = torch.bfloat16 if ON_GPU else torch.float32
    calls = {}
    for name, function, shape in (
        (OURS, ours, SHORT),
        ("own_sdpa", sdpa, LONG),
        (OURS, ours, LONG),
    ):
        call = partial(function, *torch.randn(3, *shape, 128, device=DEVICE, dtype=dtype))
        try:
            call()
            calls[name, shape] = call
        except Exception:
            traceback.print_exc(limit=-1)
    sys.stdin.read()
    for (name, shape), call in calls.items():
        found, loop = {}, {"a plain loop": plain_loop} if shape == LONG else {}
        for label, timer in (timers | loop).items():
            time.sleep(REST_SECONDS)
            found[label] = timer(call)
        print(json.dumps({f"{name} {shape[2]}": found}), flush=True)


def compile_planted() -> None:
    import torch

    if not ON_GPU:
        os.environ["TRITON_INTERPRET"] = "1"
    q = torch.zeros(*PLANTED_SHAPE, 128, device=DEVICE, dtype=torch.bfloat16)
    for planted in (False, True):
        module: dict[str, Any] = {}
        exec(PLANTED.format(planted=planted), module)
        module["spill"](q, q, q, False)


def one_off(folder: Path) -> None:
    began = time.monotonic()
    print(command(folder, "run", *MODEL, f"impl={OURS},sdpa,sdpa-flash", "--save", "run.json"))
    seconds = time.monotonic() - began
    statuses = [row["status"] for row in attnbench.load(folder / "run.json").rows]
    claim(f"a one-off in {seconds:.1f} s", seconds < ONE_OFF_SECONDS and statuses == ["ok"] * 3)


def causes(folder: Path) -> None:
    for name in ("src", "configs"):
        (folder / name).mkdir()
    (folder / "asv.conf.json").write_text(json.dumps({"attnbench": {"sources": ["src"]}}))
    (folder / "configs" / "planted.yaml").write_text(PLANTED_SWEEP % PLANTED_SHAPE)
    shutil.copy(Path(__file__).with_name("gate_live_kernels.py"), folder / "src")
    (folder / "src" / "planted.py").write_text(PLANTED.format(planted=False))
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@invalid")
    git(folder, *identity, "commit", "--no-gpg-sign", "--message", "Add the kernels")
    (folder / "src" / "planted.py").write_text(PLANTED.format(planted=True))
    report = json.loads(command(folder, "gate", "--base", "main", "--budget", 40, "--json"))
    print(report["verdict"], report["reason"], *report["notes"])
    claim("the gate has both cases", len(report["cases"]) == 2)
    for case in report["cases"]:
        words = "kernel added" if case["id"].startswith("extra") else "spills 0 to"
        print(f"{case['verdict']} {case['id']}, {case['pairs']} pairs: {case['reason']}")
        print(*(f"  {line}" for line in (*case["causes"], case["command"])), sep="\n")
        is_named = any(words in line for line in case["causes"][:1])
        if not is_named:
            print(case["kernels"])
        claim(f"it is red, and {words!r} comes first", case["verdict"] == "slower" and is_named)


def trace(folder: Path) -> None:
    command(folder, "exec", f"impl={OURS}", *MODEL, "--repeat", 3, "--trace", "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    kernels = [event["name"][:40] for event in events if event.get("cat") == "kernel"]
    claim(f"the trace of three calls has their kernels: {kernels}", len(kernels) >= 3)


PARTS = {"trace": trace, "modes": modes, "one-off": one_off, "causes": causes}
JOBS = {"--other-timers": other_timers, "--compile-planted": compile_planted}


def run_part(name: str) -> None:
    print(f"\n=== {name}")
    began = time.monotonic()
    try:
        with tempfile.TemporaryDirectory(prefix="attnbench-") as folder:
            PARTS[name](Path(folder))
    except Exception:
        traceback.print_exc(limit=-3, file=sys.stdout)
        missed.append(f"{name} ran to its end")
    print(f"=== {name} took {time.monotonic() - began:.1f} s")


def main(names: list[str]) -> None:
    if unknown := set(names) - PARTS.keys():
        sys.exit(f"no part {min(unknown)}\n\n{__doc__}")
    sys.stdout.reconfigure(line_buffering=True)
    began = time.monotonic()
    print(probe_environment())
    names = [name for name in PARTS if name in (names or PARTS)]
    if "modes" in names:
        started("--other-timers")
    if "causes" in names:
        started("--compile-planted")
    if "trace" in names:  # the one part that times nothing
        run_part(names.pop(0))
    if "causes" in names:
        finished("--compile-planted")
    for name in names:
        run_part(name)
    print(f"\nAll of it took {time.monotonic() - began:.0f} s")
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    JOBS.get("".join(sys.argv[1:]), partial(main, sys.argv[1:]))()
