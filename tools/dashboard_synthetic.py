"""Writes a SYNTHETIC history of the shipped sweeps, for working on the dashboard with no GPU.

    python tools/dashboard_synthetic.py OUT [--commits N] [--cases N]

Every figure is made up, and the machine's name says so. Each kind of event that the dashboard
shows happens once: gains, regressions, a revert, a creep, an upgrade, a failure, a late sweep.
"""

import argparse
import hashlib
import math
import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from attnbench.core.results import Ceilings, Environment, Kernel, Measurement, Tiling
from attnbench.project.git import Commit
from attnbench.store.files import RecordWriter
from attnbench.store.records import RunRecord
from attnbench.sweep.load import load_sweep
from attnbench.sweep.model import Job

CONFIGS = Path(__file__).parents[1] / "configs"
CEILINGS = Ceilings(bytes_per_second=3e12, flops_per_second={"bf16": 8e14})
SAMPLES = 40
LIBRARIES = ("fa2", "fa3", "fa4", "flashinfer")
EFFICIENCY = {"flash": 0.9, "flash-portable": 0.65, "sdpa-flash": 0.45, "naive": 0.8}
EFFICIENCY |= {"fa3": 0.93, "fa4": 0.8, "flashinfer": 0.7}


def write_history(results: Path, commits: int, cases: int | None = None) -> None:
    noise = random.Random(0)
    jobs = list(islice(_jobs(repeat=cases is not None), cases))
    hashes = [hashlib.sha1(b"%d" % index).hexdigest() for index in range(commits)]
    for index, hash_ in enumerate(hashes):
        age = index / max(commits - 1, 1)
        driver = "1.0" if age < 0.55 else "2.0"
        run = RunRecord(
            started=1.7e9 + 86_400 * index,
            commit=Commit(
                hash=hash_,
                subject=f"Synthetic commit {index}, with a subject of the usual length",
                parents=tuple(hashes[max(index - 1, 0) : index]),
                date=int(1.7e9) + 86_400 * index,
            ),
            environment=Environment(
                host="synthetic",
                cpu="none",
                gpu="synthetic",
                driver=driver,
                python="3.12",
                torch="2.11.0",
                triton="3.6.0",
            ),
            ceilings={"cuda": CEILINGS},
            commit_url="https://example.invalid/commit/",
        )
        RecordWriter(results, "synthetic-gpu", f"driver{driver}", run).add(
            *(job.result(_measure(job, age, index == commits // 5, noise)) for job in jobs)
        )


def _jobs(repeat: bool) -> Iterator[Job]:
    extra = [CONFIGS / "extra" / f"{name}.yaml" for name in ("fp8", "models", "tuning")]
    sweeps = [load_sweep(path, has_gpu=True) for path in sorted(CONFIGS.glob("*.yaml")) + extra]
    jobs = [job for sweep in sweeps if sweep.device == "cuda" for job in sweep.jobs]
    yield from jobs
    for copy in count(2) if repeat else ():
        yield from (replace(job, sweep=f"{job.sweep}{copy}") for job in jobs)


def _measure(job: Job, age: float, is_reverted: bool, noise: random.Random) -> Measurement:
    case, work = job.case, job.result(Measurement(status="ok"))
    ours = case.impl in ("flash", "flash-portable")
    blocks = {"block_m": 128, "block_n": 128 if case.impl == "flash" else 64} | dict(case.knobs)
    block_m, block_n = int(blocks["block_m"]), int(blocks["block_n"])
    scores = 2 * case.batch * case.heads * case.seq_len * case.kv_len
    if case.impl == "fa2":
        return Measurement(status="skipped", reason="flash-attn is not installed")
    if ours and case.pass_ == "backward" and age < 0.4:
        return Measurement(status="skipped", reason="the backward pass is not implemented")
    if ours and block_m + 2 * block_n > 512:
        return Measurement(status="skipped", reason="these blocks do not fit in shared memory")
    if case.impl == "naive" and scores > 8e10:
        return Measurement(status="oom", reason=f"tried to allocate {scores / 1e9:.0f} GB")
    if case.impl == "flash" and case.head_dim == 256 and case.seq_len == 1024 and age > 0.93:
        return Measurement(status="wrong", reason="the largest error is 0.31, and 0.016 is allowed")

    arithmetic = work.flops / CEILINGS.flops_per_second["bf16"] / EFFICIENCY.get(case.impl, 0.84)
    seconds = 5e-6 + max(arithmetic * (1 + 24 / case.head_dim), work.bytes / 2.7e12)
    seconds *= 0.96 if age >= 0.55 else 1
    if ours:
        seconds *= 1 + 0.12 * abs(math.log2(block_m / 128)) + 0.08 * abs(math.log2(block_n / 128))
        seconds *= (1.3 if age < 0.1 else 1) * (1.12 if age < 0.3 and case.causal else 1)
        seconds *= 1.2 if is_reverted else 1
        seconds *= 1.8 if case.feature("inputs") == "peaked" else 1
    if case.impl == "flash" and case.head_dim == 64 and age > 0.75:
        seconds *= 1.07
    if case.impl == "flash" and job.sweep.startswith("decode"):
        seconds *= 1 + 0.15 * max(age - 0.6, 0)
    seconds *= noise.gauss(1, 0.002)
    output = 2 * case.batch * case.heads * case.seq_len * case.head_dim
    error = noise.gauss(1, 0.01) * (1.2e-4 if ours else 1e-4) * (30 if case.dtype == "fp8" else 1)
    return Measurement(
        status="ok",
        timer="cupti",
        samples=tuple(seconds * noise.gauss(1, 0.012) for _ in range(SAMPLES)),
        host_seconds=noise.gauss(40e-6 if ours else 25e-6, 1e-6),
        figures={"error": error, "joules": 650 * seconds, "launches": 2},
        peak_bytes=output + (2 * scores if case.impl == "naive" else 0),
        tiles=(Tiling(sums="o", resident="queries", block_m=block_m, block_n=block_n),),
        kernels=(
            Kernel(name="statistics", seconds=3e-6),
            Kernel(name=case.impl, registers=block_m, shared_bytes=512 * block_n, seconds=seconds),
        ),
        library=f"{case.impl} 1.0" if case.impl in LIBRARIES else None,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--commits", type=int, default=24)
    parser.add_argument("--cases", type=int, help="default: each shipped case once")
    arguments = parser.parse_args()
    write_history(arguments.out, arguments.commits, arguments.cases)
