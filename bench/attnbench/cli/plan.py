"""`attnbench plan`: validates sweeps and lists their cases."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated

import typer

from attnbench.cli.axes import SweepsOrAxes, split_axes
from attnbench.cli.options import CaseGlobs, JsonFlag, ShardOption
from attnbench.cli.output import note, print_json
from attnbench.core.grouping import grouped
from attnbench.core.results import CaseFailed
from attnbench.core.steps import LayerCount
from attnbench.measure.work_tree import load_sweeps, work_tree_subject
from attnbench.operators import operator_of
from attnbench.project.config import Project, find_project
from attnbench.sweep.model import Job, Sweep
from attnbench.sweep.select import select_jobs
from attnbench.text.wording import counted, printable

SchemaFlag = Annotated[
    bool, typer.Option("--schema", help="Print the JSON Schema of a sweep file instead.")
]


def command(
    words: SweepsOrAxes = None,
    case_globs: CaseGlobs = None,
    shard: ShardOption = None,
    as_json: JsonFlag = False,
    schema: SchemaFlag = False,
) -> None:
    """Validate sweeps, or axes, and list their cases."""
    if schema:
        from attnbench.sweep.schema import schema_text
        from attnbench.sweep.sections import SweepFile

        print(schema_text(SweepFile), end="")
        return
    project = find_project()
    names, axes = split_axes(words or ())
    sweeps = load_sweeps(names, project, axes)
    jobs = select_jobs(sweeps, case_globs=case_globs or (), shard=shard)
    if as_json:
        from attnbench.store.saved_runs import planned_case

        flops = _count_flops(project, sweeps, jobs)
        cases = [
            planned_case(job.sweep, job.case, flops[job.key] or None, job.layers) for job in jobs
        ]
        print_json({"cases": cases, "models": [*map(asdict, _models(jobs))]})
        return
    lines = []
    for sweep in sweeps:
        if ids := [f"  {job.case.id}" for job in jobs if job.sweep == sweep.name]:
            lines += [
                printable(f"{sweep.name} ({sweep.device}): {counted(len(ids), 'case')}"),
                *ids,
            ]
    lines += [printable(line) for model in _models(jobs) for line in _describe(model)]
    print(*lines, f"{counted(len(jobs), 'case')} in all", sep="\n")


@dataclass(frozen=True)
class _Model:
    model: str
    layers: tuple[LayerCount, ...]
    without_a_case: tuple[LayerCount, ...]
    left_out: tuple[LayerCount, ...]


def _models(jobs: Sequence[Job]) -> list[_Model]:
    """Each once, unless its workloads leave out different layers."""
    covered = grouped((share for job in jobs for share in job.shares), lambda share: share.step)
    models = []
    for step, shares in covered.items():
        counts = [LayerCount(name=kind.name, layers=kind.layers) for kind in step.kinds]
        lacking = sorted({*range(len(counts))} - {share.kind for share in shares})
        models.append(
            _Model(step.model, (*counts,), (*(counts[at] for at in lacking),), step.left_out)
        )
    return list(dict.fromkeys(models))


def _describe(model: _Model) -> Iterator[str]:
    yield f"{model.model}: {', '.join(map(str, model.layers))}"
    for what, counts in (("no case", model.without_a_case), ("left out", model.left_out)):
        if counts:
            yield f"{model.model}, {what}: {'; '.join(map(str, counts))}"


def _count_flops(
    project: Project | None, sweeps: Sequence[Sweep], jobs: Sequence[Job]
) -> dict[tuple[str, str], int | None]:
    """A user's mask is code, so a worker evaluates it. If that fails, the count is unknown."""
    flops: dict[tuple[str, str], int | None] = {
        job.key: operator_of(job.case).flops(job.case) for job in jobs
    }
    if not (masked := [job for job in jobs if operator_of(job.case).needs_counting(job.case)]):
        return flops
    from attnbench.measure.supervisor import Supervisor

    by_problem: dict[str, int | None] = {}
    with work_tree_subject(project, sweeps) as subject, Supervisor(subject) as supervisor:
        for job in {job.case.problem: job for job in masked}.values():
            try:
                by_problem[job.case.problem] = operator_of(job.case).flops(
                    job.case, supervisor.evaluate_mask(job)
                )
            except CaseFailed as failure:
                by_problem[job.case.problem] = None
                note(f"{job.case.problem}: its FLOPs are unknown: {failure.reason}")
    return flops | {job.key: by_problem[job.case.problem] for job in masked}
