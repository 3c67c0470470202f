"""How far one case's time spreads across fresh processes, beside Triton's `do_bench`.

Also gives what the harness adds to each case, once its kernels are compiled. Needs a GPU.
"""

import json
import subprocess
import sys
import time
from dataclasses import asdict
from statistics import median

from attnbench.measure.supervisor import Supervisor
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.peers import BUILT_IN
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job
from attnbench.text import units

PROCESSES = 5
# Batch, heads and length.
SHAPES = [(1, 4, 512), (1, 16, 1536), (1, 20, 2048), (16, 16, 1024), (4, 16, 4096)]

DO_BENCH = """
import json, sys, torch
from triton.testing import do_bench
from attnkernels import flash_attention
medians = []
for case in json.loads(input()):
    shape = [case[axis] for axis in ("batch", "heads", "seq_len", "head_dim")]
    q, k, v = torch.randn(3, *shape, device="cuda", dtype=torch.bfloat16)
    medians.append(do_bench(lambda: flash_attention(q, k, v), return_mode="median") / 1e3)
print(json.dumps(medians))
"""


def flash_job(batch: int, heads: int, length: int) -> Job:
    case = Case(
        impl="flash",
        device="cuda",
        dtype="bf16",
        batch=batch,
        heads=heads,
        kv_heads=heads,
        seq_len=length,
        kv_len=length,
        head_dim=128,
    )
    return Job(sweep="repeatability", case=case, implementation=BUILT_IN["flash"])


def with_attnbench(supervisor: Supervisor, jobs: list[Job]) -> list[tuple[float, float]]:
    """Each case's device time, and the wall time that measuring it took."""
    results = []
    with supervisor:
        supervisor.measure(jobs[0], quick=True)  # so that no case pays for starting CUDA
        for job in jobs:
            started = time.perf_counter()
            measured = supervisor.measure(job)
            if measured.seconds is None:
                sys.exit(f"{job.case.id}: {measured.reason}")
            results.append((measured.seconds, time.perf_counter() - started))
    return results


def spread(times: list[float]) -> str:
    return f"{units.seconds(median(times))}, {max(times) / min(times) - 1:.2%}"


def main() -> None:
    jobs = [flash_job(*shape) for shape in SHAPES]
    # All processes import at once, then take the card one after another.
    supervisors = [Supervisor(Subject()) for _ in range(PROCESSES)]
    for supervisor in supervisors:
        supervisor.prefetch("cuda")
    peers = [
        subprocess.Popen(
            [sys.executable, "-c", DO_BENCH],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for _ in range(PROCESSES)
    ]
    ours = [with_attnbench(supervisor, jobs) for supervisor in supervisors]
    cases = json.dumps([asdict(job.case) for job in jobs])
    theirs = [json.loads(peer.communicate(cases)[0]) for peer in peers]

    print("| case | attnbench: median, spread | do_bench: median, spread | wall time a case |")
    print("|---|---|---|---|")
    for index, job in enumerate(jobs):
        times, walls = zip(*(process[index] for process in ours), strict=True)
        other = [process[index] for process in theirs]
        print(
            f"| `{job.case.id}` | {spread(list(times))} | {spread(other)} | {median(walls):.2f} s |"
        )


if __name__ == "__main__":
    main()
