"""A results folder as machines and their tracks, whoever wrote it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attnbench.core.errors import UsageError, print_warning
from attnbench.history.collate import collate
from attnbench.history.from_asv import read_asv_runs
from attnbench.history.from_records import read_record_runs
from attnbench.history.model import Machine, Run
from attnbench.history.order import Graph, order_commits, read_graph
from attnbench.history.plan import Plan, read_plan
from attnbench.project.checkout import PROSE
from attnbench.project.config import CONFIG_NAME, Project, config_in, find_project


@dataclass(frozen=True, kw_only=True)
class History:
    project: str | None
    repo: Path
    graph: Graph
    machines: list[Machine]
    order: list[str]  # the branch's measured commits, of all machines
    sources: Sequence[str] = ()  # git's pathspecs of what needs measuring when it changes
    plan: Plan
    baselines: dict[str, str]  # by sweep: the implementation that speed-ups are over
    warnings: list[str]  # what could not be read


def load_history(results_dir: Path) -> History:
    """A folder that does not exist yet is an empty history. Names on stderr what it cannot read."""
    project = _owner(results_dir)
    config = project.asv_config if project else {}
    url = config.get("show_commit_url")
    warnings: list[str] = []
    runs: list[Run] = []
    if results_dir.is_dir():
        runs = _joined(
            read_record_runs(results_dir, warnings.append),
            read_asv_runs(results_dir, str(url) if url else None, warnings.append),
        )
    runs = [run for run in runs if run.benchmarks]
    for warning in warnings:
        print_warning(warning)

    hashes = {run.commit.hash for run in runs}
    repos = [results_dir, Path.cwd()]
    if project:
        repos.insert(0, project.root / str(config.get("repo", ".")))
    graphs = {repo: read_graph(repo, hashes) for repo in repos}
    repo = max(graphs, key=lambda repo: len(hashes & graphs[repo].commits.keys()))
    sweeps = {(each.name, each.case.device) for run in runs for each in run.benchmarks if each.case}
    plan = read_plan(project, sweeps)
    revisions = order_commits(runs, graphs[repo]) if runs else []
    return History(
        project=str(config["project"]) if config.get("project") else None,
        repo=repo,
        graph=graphs[repo],
        machines=collate(runs, graphs[repo], plan),
        order=[each.commit.hash for each in revisions if each.on_branch],
        sources=_measured_paths(project),
        plan=plan,
        baselines={name: each.baseline for name, each in plan.sweeps.items() if each.baseline},
        warnings=warnings,
    )


def _measured_paths(project: Project | None) -> list[str]:
    paths, idle = [":/"], [f":(top,exclude)*{suffix}" for suffix in PROSE]
    if project is None:
        return paths + idle
    # A build, or an ordinary asv benchmark, may read any file.
    if "attnbench" in project.asv_config and not project.asv_config.get("build_command"):
        paths = [str(root) for root in project.source_roots] or paths
    results = (project.root / project.results).resolve()
    if project.root in results.parents and project.asv_config.get("repo", ".") == ".":
        idle.append(f":(exclude){results}")  # which some commit beside their code
    return paths + idle


def _joined(recorded: Iterable[Run], plain: Iterable[Run]) -> list[Run]:
    """One `asv run` may have measured both sweeps and hand-written benchmarks."""
    ours = {(run.machine, run.environment, run.commit.hash): run for run in recorded}
    others = []
    for run in plain:
        if own := ours.get(key := (run.machine, run.environment, run.commit.hash)):
            ours[key] = replace(
                own,
                benchmarks=own.benchmarks + run.benchmarks,
                facts=own.facts + run.facts,
                numbers=np.concatenate([own.numbers, run.numbers]),
                kernel_seconds=own.kernel_seconds + run.kernel_seconds,
            )
        else:
            others.append(run)
    return [*ours.values(), *others]


def choose_results(given: Path | None) -> Path:
    """The folder that `--results` names, or else this project's."""
    if given is None:
        if project := find_project():
            return project.root / project.results
        raise UsageError(f"no {CONFIG_NAME} here or above: name a folder with --results")
    if not given.is_dir():
        raise UsageError(f"--results {given}: no such folder")
    # People name a project for its results.
    if config_in(given) and (project := _owner(given)):
        return project.root / project.results
    return given / "results" if _holds_results(given / "results") else given


def _holds_results(folder: Path) -> bool:
    """As opposed to being one machine's folder, which may well be named `results`."""
    return any(folder.glob("*/*.json")) or any(folder.glob("*/records/*.jsonl"))


def _owner(results_dir: Path) -> Project | None:
    try:
        return find_project(results_dir)
    except UsageError:  # results can be read whatever state their configuration is in
        return None
