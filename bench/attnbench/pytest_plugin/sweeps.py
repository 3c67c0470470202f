"""Turns cases into pytest-benchmark tests, whose times are those that a `Supervisor` measured."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from typing import Any

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from attnbench.core.errors import AttnbenchError
from attnbench.core.results import FAULTS
from attnbench.measure.environment import probe_environment
from attnbench.measure.supervisor import Supervisor
from attnbench.measure.work_tree import NO_GPU, can_run, load_sweeps, work_tree_subject
from attnbench.project.config import find_project
from attnbench.project.overwriting import check_outputs, files_read
from attnbench.pytest_plugin.options import parameters, refuse_misfits, refuse_unknown_groups
from attnbench.sweep.model import Job, Sweep

JOB = pytest.StashKey[Job]()
_EXTRA_INFO = ("timer", "backend", "dense_mask", "host_seconds", "peak_bytes", "concessions")
_WORK = ("flops_per_second", "bytes_per_second", "bytes_source")


class ReplayClock:
    """A timer for pytest-benchmark that moves only when told to, by one sample at a time."""

    def __init__(self) -> None:
        self._now = 0.0

    def device_time(self) -> float:
        return self._now

    def replay(self, benchmark: Any, samples: Sequence[float]) -> None:
        remaining = iter(samples)

        def step() -> None:
            self._now += next(remaining)

        benchmark.pedantic(step, rounds=len(samples), iterations=1)


class SweepRun:
    """The plugin of a run with `--attnbench`."""

    def __init__(self, config: pytest.Config, names: Sequence[str]) -> None:
        if not config.pluginmanager.hasplugin("benchmark"):
            raise pytest.UsageError("--attnbench needs the pytest-benchmark plugin")
        if config.args_source is pytest.Config.ArgsSource.ARGS:
            raise pytest.UsageError(f"give each sweep an --attnbench of its own: {config.args[0]}")
        refuse_misfits(config)
        self._config, self._environment = config, probe_environment()
        self._saved: dict[str, dict[str, Any]] = {}  # the runs to compare with, by test
        resources = ExitStack()
        config.add_cleanup(resources.close)
        try:
            project = find_project()
            self._sweeps = load_sweeps(names, project)
            inputs = files_read(self._sweeps, project)
            check_outputs([config.getoption("benchmark_json")], inputs=inputs)
            refuse_unknown_groups(config, [job for sweep in self._sweeps for job in sweep.jobs])
            subject = resources.enter_context(work_tree_subject(project, self._sweeps))
        except AttnbenchError as error:
            raise pytest.UsageError(str(error)) from None
        self._supervisor = resources.enter_context(Supervisor(subject))

    def measure(self, job: Job, clock: ReplayClock, benchmark: Any) -> None:
        saved = self._saved.get(benchmark.fullname)
        is_judged = saved and self._config.getoption("benchmark_compare_fail")
        if saved and saved.get("inputs_digest", "") not in ("", job.case.inputs_digest):
            pytest.fail("the saved run replayed another capture: save a new one", pytrace=False)
        measurement = NO_GPU
        if can_run(job.case.device):
            measurement = self._supervisor.measure(job, quick=benchmark.disabled)
        if is_judged and (measurement.status != "ok" or measurement.timer == "interpreter"):
            why = measurement.reason or "it is interpreted"
            pytest.fail(f"the saved run timed it, and this one did not: {why}", pytrace=False)
        if measurement.status in FAULTS:
            pytest.fail(f"{measurement.status}: {measurement.reason}", pytrace=False)
        if measurement.status != "ok":
            pytest.skip(f"{job.name}: {measurement.reason}")
        if measurement.timer == "interpreter":
            pytest.skip("correct in Triton's interpreter, whose time says nothing of speed")
        result = job.result(measurement)
        benchmark.param, benchmark.params = job.case.id, parameters(job)
        benchmark.extra_info.update(
            inputs_digest=job.case.inputs_digest,
            **{name: getattr(result, name) for name in _EXTRA_INFO + _WORK},
            **measurement.figures,
            conditions=asdict(measurement.conditions),
        )
        clock.replay(benchmark, measurement.samples)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.Session):
            return None
        # Named by sweep, not by path, so that saved runs compare from any folder.
        files: list[pytest.Item | pytest.Collector] = [
            SweepCollector.from_parent(
                collector, name=sweep.name, nodeid=sweep.name, sweep=sweep, run=self
            )
            for sweep in self._sweeps
        ]
        return pytest.CollectReport(collector.nodeid, "passed", None, files)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        names = {item.nodeid for item in session.items}
        if self._config.getoption("benchmark_compare_fail") and not names & self._saved.keys():
            raise pytest.UsageError(
                "--benchmark-compare-fail needs --benchmark-compare, and a saved run of these cases"
            )
        jobs = (item.stash[JOB] for item in session.items if JOB in item.stash)
        self._supervisor.expect(job for job in jobs if can_run(job.case.device))

    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        machine_info["attnbench"] = asdict(self._environment)

    def pytest_benchmark_compare_machine_info(self, compared_benchmark: dict[str, Any]) -> None:
        self._saved |= {
            test["fullname"]: test["extra_info"] for test in compared_benchmark["benchmarks"]
        }
        saved = compared_benchmark["machine_info"].get("attnbench")
        if saved and saved["gpu"] != self._environment.gpu:
            there, here = (gpu or "no GPU" for gpu in (saved["gpu"], self._environment.gpu))
            raise pytest.UsageError(f"the saved run had {there}, and this one has {here}")


class SweepCollector(pytest.Collector):
    def __init__(self, *, sweep: Sweep, run: SweepRun, **arguments: Any) -> None:
        super().__init__(path=sweep.path.resolve(), **arguments)
        self._sweep = sweep
        self._run = run

    def collect(self) -> Iterator[pytest.Item]:
        for job in self._sweep.jobs:
            clock = ReplayClock()
            test = partial(self._run.measure, job, clock)
            item = CaseTest.from_parent(self, name=job.case.id, callobj=test)
            item.stash[JOB] = job
            group = f"{job.sweep}: {job.case.problem}"  # peers share a table
            item.add_marker(pytest.mark.benchmark(timer=clock.device_time, group=group))
            yield item


class CaseTest(pytest.Function):
    def setup(self) -> None:
        super().setup()
        benchmark = self.funcargs["benchmark"]
        if not isinstance(benchmark, BenchmarkFixture):
            # Another would time the replay of our samples, and report that as the kernel's time.
            theirs = type(benchmark).__module__.partition(".")[0]
            pytest.exit(
                "--attnbench needs pytest-benchmark's `benchmark` fixture, "
                f"but `{theirs}` has replaced it: run without that plugin",
                pytest.ExitCode.USAGE_ERROR,
            )

    def reportinfo(self) -> tuple[str, int, str]:
        return str(self.path), 0, self.name
