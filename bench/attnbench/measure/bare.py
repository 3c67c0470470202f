"""Runs a case with no timer attached, so that a profiler or a debugger can be."""

import math
from pathlib import Path

from attnbench.core.drafts import writing
from attnbench.measure.process import WorkerProcess
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job

EXIT_TIMEOUT = 60.0


def run_bare(subject: Subject, job: Job, *, repeat: int = 1, trace: Path | None = None) -> None:
    """One call to compile, then `repeat` for a profiler: the user's, or with `trace` torch's."""
    worker = WorkerProcess(subject, job.case.device, on_terminal=True)
    try:
        worker.attach()
        if trace:
            with writing(trace) as draft:
                worker.request("trace", job, repeat, str(draft), timeout=math.inf)
        else:
            worker.request("run_bare", job, repeat, timeout=math.inf)
        worker.stop(EXIT_TIMEOUT)
    finally:
        worker.kill()
