"""pytest-benchmark's options that mean nothing for a sweep. Each is refused, and none ignored."""

import os
import shlex
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import pytest

from attnbench.sweep.model import Job

_SAMPLING = "a worker chooses the timer, the warm-up and the number of samples"
_PROFILING = "cProfile cannot see into a worker, so profile `attnbench exec CASE`"
# By how an option's name starts.
_MISFITS = {
    **dict.fromkeys(
        ("min-", "max-time", "precision", "confidence", "timer", "calibration", "warmup"), _SAMPLING
    ),
    "cprofile": _PROFILING,
}
_GROUPS = ("group", "name", "func", "fullname", "fullfunc", "param")


def refuse_misfits(config: pytest.Config) -> None:
    # As they were typed: a parsed value does not say whether it is only the default.
    words = [
        *config.getini("addopts"),
        *shlex.split(os.environ.get("PYTEST_ADDOPTS", "")),
        *map(str, config.invocation_params.args),
    ]
    for word in words:
        for start, why in _MISFITS.items():
            if word.startswith(f"--benchmark-{start}"):
                option = word.partition("=")[0]
                raise pytest.UsageError(f"{option} does not apply with --attnbench: {why}")
    if config.getoption("benchmark_histogram") and not all(map(find_spec, ("pygal", "pygaljs"))):
        raise pytest.UsageError("--benchmark-histogram needs `pip install pygal pygaljs`")
    is_untimed = config.getoption("benchmark_disable") and not config.getoption("benchmark_enable")
    is_untimed = is_untimed or config.getoption("numprocesses", None)
    if config.getoption("benchmark_compare_fail") and is_untimed:
        raise pytest.UsageError(
            "--benchmark-compare-fail needs times: drop -n or --benchmark-disable"
        )


def parameters(job: Job) -> dict[str, Any]:
    """What `--benchmark-group-by=param:NAME` can name."""
    return {**job.case.axes, **dict(job.case.knobs)}


def refuse_unknown_groups(config: pytest.Config, jobs: Sequence[Job]) -> None:
    for label in config.getoption("benchmark_group_by").split(","):
        kind, _, name = label.partition(":")
        is_an_axis = kind == "param" and all(name in parameters(job) for job in jobs)
        if label not in _GROUPS and not is_an_axis:
            raise pytest.UsageError(
                f"--benchmark-group-by: {label!r} is none of {', '.join(_GROUPS)}, nor param:NAME "
                "with an axis that every case has"
            )
