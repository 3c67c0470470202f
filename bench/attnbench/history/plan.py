"""What a project's sweeps ask for today, which its results alone cannot tell."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from attnbench.core.case import Device
from attnbench.core.errors import UsageError
from attnbench.history.model import Benchmark
from attnbench.measure.work_tree import operators_at_hand
from attnbench.operators import OPERATORS
from attnbench.project.config import Project
from attnbench.project.subject import Subject
from attnbench.sweep.load import load_sweep
from attnbench.sweep.model import Sweep
from attnbench.sweep.select import SUFFIXES


@dataclass(frozen=True)
class Plan:
    """Empty where the results have no project, or lie in one that did not measure them."""

    names: Collection[str] = ()  # of the sweep files, readable or not
    cases: dict[tuple[str, Device], set[str]] = field(default_factory=dict)  # ids, by sweep
    # By sweep: the built-in implementations that came with attnbench, each with its operator.
    installed: dict[str, set[tuple[str, str]]] = field(default_factory=dict)
    named_only: Collection[str] = ()  # the sweeps that a plain `asv run` leaves out
    sweeps: dict[str, Sweep] = field(default_factory=dict)

    def wants(self, benchmark: Benchmark) -> bool | None:
        """None if it cannot tell."""
        if not (self.names and benchmark.case):
            return None
        if benchmark.name not in self.names:
            return False
        ids = self.cases.get((benchmark.name, benchmark.case.device))
        return None if ids is None else benchmark.id in ids

    def is_installed(self, benchmark: Benchmark) -> bool:
        case = benchmark.case
        return case is not None and (case.op, case.impl) in self.installed.get(benchmark.name, ())


def read_plan(project: Project | None, measured: Collection[tuple[str, Device]]) -> Plan:
    """`measured` are the sweeps that have results, each with its device."""
    if project is None:
        return Plan()
    files = sorted((project.root / project.configs).rglob("*"), key=lambda path: -len(path.parts))
    paths = {path.stem: path for path in files if path.suffix.lower() in SUFFIXES}
    if not any(name in paths for name, _ in measured):
        return Plan()
    top = project.root / project.configs
    named_only = {name for name, path in paths.items() if path.parent != top}
    plan, subject = Plan(paths.keys(), named_only=named_only), Subject.at(project.source_roots)
    for sweep in _readable(project, paths, measured):
        plan.cases[sweep.name, sweep.device] = {job.case.id for job in sweep.jobs}
        plan.sweeps[sweep.name] = sweep
        plan.installed[sweep.name] = {
            (op, name)
            for op, operator in OPERATORS.items()
            for name, entry in operator.implementations.items()
            if name not in sweep.implementations and not subject.owns(entry.subject_module)
        }
    return plan


def _readable(
    project: Project, paths: dict[str, Path], measured: Collection[tuple[str, Device]]
) -> Iterator[Sweep]:
    find = operators_at_hand(project)
    for name, device in measured:
        with suppress(UsageError):  # results can be read whatever state a sweep is in
            if name in paths:
                yield load_sweep(paths[name], has_gpu=device == "cuda", find=find)
