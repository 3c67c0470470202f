"""Stands in for asv's `run_benchmarks`, which would start a process for each case and metric."""

import os
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.console import log
from asv.results import Results

from attnbench.asv_plugin.derive import put_measured
from attnbench.asv_plugin.environment import CheckoutEnvironment
from attnbench.asv_plugin.options import refuse_misfits
from attnbench.asv_plugin.printing import print_sweep
from attnbench.asv_plugin.repository import check_files, check_pinned, warn_of_edits
from attnbench.core.errors import UsageError
from attnbench.core.results import FAULTS, Measurement, Result
from attnbench.measure.cpu_load import CpuLoad
from attnbench.measure.environment import name_this_machine
from attnbench.measure.process import listeners
from attnbench.measure.supervisor import Supervisor
from attnbench.measure.work_tree import can_run, work_tree_subject
from attnbench.project.config import Project
from attnbench.project.git import Commit
from attnbench.project.provenance import commit_url
from attnbench.store.asv_form import METRICS, benchmark_name
from attnbench.store.files import CaseKey
from attnbench.store.recorder import Recorder
from attnbench.suite import named_sweeps
from attnbench.sweep.model import Job
from attnbench.sweep.select import Shard

SHARD_VARIABLE = "ATTNBENCH_SHARD"


class SweepRunner:
    """Serves one asv command. `args` are that command's, so most of its flags may be absent."""

    def __init__(self, project: Project, conf: Any, args: Namespace) -> None:
        flags = {name for name, value in vars(args).items() if value}
        self.stores = not flags & {"dry_run", "skip_save"}
        self._skips_passed = bool(flags & {"skip_existing", "skip_existing_successful"})
        self._skips_failed = bool(flags & {"skip_existing", "skip_existing_failed"})
        self._keeps_samples = bool(flags & {"record_samples", "append_samples"})
        attributes = getattr(args, "attribute", None) or {}
        self._cpus, self._timeout = attributes.get("cpu_affinity"), attributes.get("timeout")
        self._default_timeout = conf.default_benchmark_timeout
        self._is_search = "invert" in args  # `asv find`
        self._seconds: dict[str, float] = defaultdict(float)  # by sweep, at the last commit
        if "show_stderr" in flags:
            listeners.append(log.error)
        self._project = project
        self._shard = _read_shard()
        self._warn_of_edits = cache(partial(warn_of_edits, project))  # once is enough
        sweeps = named_sweeps(project)
        refuse_misfits(conf, args, sweeps)
        self._sweeps = [sweep for sweep in sweeps if can_run(sweep.device)]
        if left_out := [sweep.name for sweep in sweeps if not can_run(sweep.device)]:
            log.info(f"Left out, for want of a GPU: {', '.join(left_out)}")
        self.recorder = Recorder(
            results_dir=project.root / project.results,
            machine=name_this_machine(args.machine),
            commit_url=commit_url(project),
            shard=(self._shard.index, self._shard.count) if self._shard else None,
            quick="quick" in flags,
            warn=log.warning,
        )

    def run_benchmarks(
        self,
        stock: Callable[..., Results],
        benchmarks: Benchmarks,
        env: Any,
        results: Results,
        **options: Any,
    ) -> Results:
        sweeps = [sweep for sweep in self._sweeps if _names(sweep.name) & benchmarks.keys()]
        # A measurement has rounds of its own, so it waits for the last of asv's.
        if sweeps and 1 in (options.get("run_rounds") or [1]):
            commit = env.commit if isinstance(env, CheckoutEnvironment) else None
            measured = self._measure(self._select(benchmarks, commit), env, commit, benchmarks)
            stored = self.recorder.standing(commit) if commit and self.stores else None
            planned = [job.key for sweep in sweeps for job in sweep.jobs]
            standing = stored.results if stored else measured
            put_measured(results, standing, planned, keep_samples=self._keeps_samples)
            _report_faults(results, measured.values())
            for name, seconds in self._seconds.items():  # one measurement gives all its metrics
                results.duration[benchmark_name(name, METRICS[0])] = seconds
            if self._is_search:
                _step_over_skips(results)
        if others := benchmarks.filter_out({name for one in sweeps for name in _names(one.name)}):
            stock(others, env, results=results, **options)
        return results

    def _select(self, benchmarks: Benchmarks, commit: Commit | None) -> list[Job]:
        jobs = []
        for sweep in self._sweeps:
            names = _names(sweep.name) & benchmarks.keys()
            chosen = {case for name in names for case in _narrow(benchmarks, name)}
            jobs += [job for job in sweep.jobs if repr(job.case.id) in chosen]
        jobs = list(map(self._timed, self._shard.take(jobs) if self._shard else jobs))
        may_skip = self._skips_passed or self._skips_failed
        if may_skip and commit:
            skipped = {
                key
                for key, one in self.recorder.already_measured(commit, jobs).items()
                if (self._skips_failed if one.status in FAULTS else self._skips_passed)
            }
            jobs = [job for job in jobs if job.key not in skipped]
        return jobs

    def _timed(self, job: Job) -> Job:
        own = self._default_timeout if job.timeout == Job.timeout else job.timeout
        return replace(job, timeout=self._timeout or own or job.timeout)

    def _measure(
        self, jobs: list[Job], env: Any, commit: Commit | None, benchmarks: Benchmarks
    ) -> dict[CaseKey, Result]:
        if commit:
            check_pinned(env.subject, jobs, env.repo_path)
            self._warn_of_edits()
        code = nullcontext(env.subject) if commit else work_tree_subject(self._project, [])
        build_failure = env.build_failure if commit else None
        store_as = commit if self.stores else None
        measured = self.recorder.resumable(store_as, jobs) if store_as else {}
        to_do = [job for job in jobs if job.key not in measured]
        resumed = f"; an interrupted run measured the other {len(measured)}" if measured else ""
        log.info(f"Measuring {len(to_do)} of {len(jobs)} cases in {env.name}{resumed}")
        load, self._seconds = CpuLoad(), defaultdict(float)
        with code as subject, _on_cpus(self._cpus), Supervisor(subject) as supervisor, log.indent():
            supervisor.expect(to_do)
            if store_as and (to_do or self._shard):  # an empty shard is not a missing one
                self.recorder.begin(store_as, supervisor, [] if build_failure else to_do)
            for _, own in groupby(jobs, key=lambda job: job.sweep):
                keys = {job.key: job for job in own}
                for key, job in keys.items():
                    if key not in measured:
                        measured[key] = self._result(job, supervisor, build_failure)
                        if commit:
                            check_files(env.checkout, supervisor)
                        if store_as:
                            self.recorder.add(job, measured[key])
                        log.dot()
                print_sweep({key: measured[key] for key in keys}, benchmarks)
        if to_do and (busy := load.warning()):
            log.warning(busy)
        return measured

    def _result(self, job: Job, supervisor: Supervisor, build_failure: str | None) -> Result:
        if build_failure:
            return job.result(Measurement(status="error", reason=build_failure))
        began = time.monotonic()
        measurement = supervisor.measure(job, quick=self.recorder.quick)
        self._seconds[job.sweep] += time.monotonic() - began
        return job.result(measurement)


@contextmanager
def _on_cpus(cpus: list[int] | None) -> Iterator[None]:
    """`--cpu-affinity`, which the workers inherit. A build is left all the CPUs."""
    before = os.sched_getaffinity(0)
    try:
        if cpus is not None:
            with suppress(OSError):  # told below, as is a set that is only partly granted
                os.sched_setaffinity(0, cpus)
            if os.sched_getaffinity(0) != set(cpus):
                raise UsageError(f"--cpu-affinity: this process may use only CPUs {sorted(before)}")
        yield
    finally:
        os.sched_setaffinity(0, before)


def _names(sweep: str) -> set[str]:
    return {benchmark_name(sweep, metric) for metric in METRICS}


def _narrow(benchmarks: Benchmarks, name: str) -> list[str]:
    """Drops the cases that -b left out, or `continuous` and `find` judge their old results."""
    cases: list[str] = benchmarks[name]["params"][0]
    selection = benchmarks.benchmark_selection[name]
    cases[:] = [cases[index] for index in selection]
    selection[:] = range(len(cases))
    return cases


def _read_shard() -> Shard | None:
    text = os.environ.get(SHARD_VARIABLE)
    try:
        return Shard.parse(text) if text else None
    except UsageError as error:
        raise UsageError(f"{SHARD_VARIABLE}: {error}") from None


def _step_over_skips(results: Results) -> None:
    """`asv find` steps over a failure, but takes a skip's NaN for a time that did not change."""
    stock = results.get_result_value
    results.get_result_value = lambda *key: [
        None if util.is_na(one) else one for one in stock(*key)
    ]


def _report_faults(results: Results, measured: Iterable[Result]) -> None:
    """asv's exit status comes from these codes, and `asv find` takes a timeout for slowness."""
    for result in measured:
        if result.status in FAULTS:
            code = util.TIMEOUT_RETCODE if result.status == "timeout" else 1
            results.errcode.update(dict.fromkeys(_names(result.sweep), code))
