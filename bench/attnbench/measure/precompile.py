"""Fills the compilers' caches from several workers at once, while nothing is being timed."""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from attnbench.core.errors import AttnbenchError
from attnbench.core.results import FAULTS, CaseFailed
from attnbench.measure.process import WorkerProcess
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job

MOST_WORKERS = 12  # each holds a CUDA context of about 0.5 GB


def precompile(subject: Subject, jobs: Sequence[Job]) -> None:
    """Calls each job once. Failures are left for the measurement to find and report."""
    queue = deque(
        job for job in jobs if job.case.device == "cuda" and job.implementation.algorithm != "naive"
    )
    count = min(len(os.sched_getaffinity(0)) - 1, MOST_WORKERS, len(queue))
    if count < 2:
        return
    workers = [WorkerProcess(subject, "cuda") for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        try:
            list(pool.map(lambda worker: _drain(queue, worker), workers))
        finally:
            queue.clear()
            for worker in workers:  # or Ctrl-C would wait for their compilers
                worker.begin_ending()


def _drain(queue: deque[Job], worker: WorkerProcess) -> None:
    try:
        with suppress(IndexError, AttnbenchError):  # nothing left, or no room for this worker
            worker.attach()
            while True:
                job = queue.popleft()
                try:
                    worker.request("compile", job, timeout=job.timeout)
                except CaseFailed as failure:
                    if failure.status in FAULTS:
                        return
    finally:
        worker.kill()
