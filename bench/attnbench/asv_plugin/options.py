"""asv's options and settings that mean nothing for a sweep. Each is refused, and none ignored."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from asv.environment import ExistingEnvironment, get_environments

from attnbench.asv_plugin.environment import CheckoutEnvironment
from attnbench.core.errors import UsageError
from attnbench.measure.work_tree import can_run
from attnbench.store.asv_form import METRICS, benchmark_name
from attnbench.suite import NO_PROFILE, SWEEPS_VARIABLE
from attnbench.sweep.model import Sweep

_ATTRIBUTES = {"timeout", "cpu_affinity"}


def refuse_misfits(conf: Any, args: Namespace, sweeps: Sequence[Sweep]) -> None:
    """Ordinary benchmarks take every option, so only those given along with a sweep count."""
    selected = [sweep for sweep in sweeps if _is_selected(sweep, args.bench)]
    for misfit in _misfits(conf, args, selected) if selected else ():
        raise UsageError(misfit)


def _is_selected(sweep: Sweep, bench: str | list[str] | None) -> bool:
    patterns = [bench] if isinstance(bench, str) else bench or [""]
    names = [
        f"{benchmark_name(sweep.name, metric)}({job.case.id!r})"
        for metric in METRICS
        for job in sweep.jobs
    ]
    try:
        return any(re.search(pattern, name) for pattern in patterns for name in names)
    except re.error as error:
        raise UsageError(f"{error.pattern!r} is no regular expression: {error}") from None


def _misfits(conf: Any, args: Namespace, sweeps: Sequence[Sweep]) -> Iterator[str]:
    given = vars(args)
    if given.get("profile"):
        yield f"--profile: {NO_PROFILE}"
    if given.get("append_samples"):
        yield "--append-samples: a sweep's runs are not pooled, as each process has its own offset"
    for name in sorted((given.get("attribute") or {}).keys() - _ATTRIBUTES):
        yield f"--attribute {name}: a sweep chooses its own samples, and takes only `timeout`"
    if (args.launch_method or conf.launch_method) == "forkserver":
        yield "launch method forkserver: a sweep's worker is spawned, as CUDA survives no fork"
    if given.get("set_commit_hash"):
        yield (
            "--set-commit-hash would store one tree's times under another's hash: name the "
            "commit, as in `asv run HEAD^!`"
        )
    for environment in get_environments(conf, args.env_spec):
        if not _is_ours(environment):
            yield (
                f"sweeps cannot be measured in {environment.name}: start asv from that Python, "
                'with "environment_type": "attnbench" and without -E or --python'
            )
    unfit = [sweep.name for sweep in sweeps if not can_run(sweep.device)]
    if unfit and "factor" in given:  # `continuous`, whose status is a verdict
        yield (
            f"there is no GPU here to compare {', '.join(unfit)} on: choose the other sweeps "
            f"with -b or {SWEEPS_VARIABLE}"
        )


def _is_ours(environment: Any) -> bool:
    if isinstance(environment, ExistingEnvironment):
        return Path(environment._executable).parent == Path(sys.executable).parent
    return isinstance(environment, CheckoutEnvironment)
