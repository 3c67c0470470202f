"""The sweeps that asv runs. A repository's `benchmark_dir` declares them with two lines:

from attnbench.suite import benchmarks
globals().update(benchmarks())
"""

import os
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

from attnbench.core.errors import UsageError
from attnbench.measure.work_tree import can_run, load_sweeps
from attnbench.project.config import Project, read_project
from attnbench.store.asv_form import METRICS, Metric, benchmark_name, describe
from attnbench.sweep.model import Sweep

SWEEPS_VARIABLE = "ATTNBENCH_SWEEPS"
# Set by the plugin: asv imports the suite in another process, and in a scratch folder.
CONFIG_VARIABLE = "_ATTNBENCH_ASV_CONFIG"
NO_PROFILE = "asv cannot see into the worker that runs a sweep: profile `attnbench exec CASE`"


def benchmarks() -> dict[str, Callable[[str], None]]:
    return {
        # asv passes over a key that begins with an underscore.
        f"sweep {benchmark_name(sweep.name, metric)}": _declare(sweep, metric)
        for sweep in named_sweeps(asv_project())
        for metric in METRICS
        if can_run(sweep.device) and sweep.jobs
    }


def asv_project() -> Project:
    if CONFIG_VARIABLE not in os.environ:
        raise UsageError('only asv imports this, and with "plugins": [".attnbench.asv_plugin"]')
    return read_project(Path(os.environ[CONFIG_VARIABLE]))


def named_sweeps(project: Project) -> list[Sweep]:
    """They come from the work tree, so that every commit is measured on the same cases."""
    names = [name.strip() for name in os.environ.get(SWEEPS_VARIABLE, "").split(",")]
    with chdir(project.root):
        return load_sweeps([name for name in names if name], project)


def _declare(sweep: Sweep, metric: Metric) -> Callable[[str], None]:
    def benchmark(case: str) -> None:
        raise UsageError(NO_PROFILE)  # the plugin measures sweeps without calling this

    case_ids = [job.case.id for job in sweep.jobs]
    entry = describe(sweep.name, metric, case_ids)
    vars(benchmark).update(
        entry,
        benchmark_name=entry["name"],
        params=[case_ids],
        timeout=max(job.timeout for job in sweep.jobs),
    )
    return benchmark
