"""From runs, one a commit, to tracks, one a case. Machines never mix."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from attnbench.core.grouping import grouped
from attnbench.history.model import (
    COLUMNS,
    METRIC_OF,
    Benchmark,
    Facts,
    Floats,
    Machine,
    Run,
    Track,
)
from attnbench.history.order import Graph, order_commits
from attnbench.history.plan import Plan

# With no sweep files to ask, one run that lacks a case may only have been a partial one.
_RUNS_UNTIL_REMOVED = 2


def collate(runs: Iterable[Run], graph: Graph, plan: Plan) -> list[Machine]:
    """The machine that was used last comes first."""
    newest_first = sorted(runs, key=lambda run: run.started, reverse=True)
    machines = []
    for name, its_runs in grouped(newest_first, lambda run: run.machine).items():
        lanes = _lanes(its_runs)
        for lane in lanes:
            label = f"{name} ({lane[0].environment})" if len(lanes) > 1 else name
            machines.append(_machine(label, lane, graph, plan))
    return machines


def _lanes(newest_first: Sequence[Run]) -> list[list[Run]]:
    """Environments that follow one another share a lane; those that run side by side do not."""
    commits = defaultdict(set)
    for run in newest_first:
        commits[run.environment].add(run.commit.hash)

    def side_by_side(one: str, other: str) -> bool:
        shared = len(commits[one] & commits[other])
        return shared >= 2 and 2 * shared > max(len(commits[one]), len(commits[other]))

    lanes: list[list[str]] = []
    for environment in commits:
        for lane in lanes:
            if not any(side_by_side(environment, other) for other in lane):
                lane.append(environment)
                break
        else:
            lanes.append([environment])
    return [[run for run in newest_first if run.environment in lane] for lane in lanes]


def _machine(name: str, newest_first: Sequence[Run], graph: Graph, plan: Plan) -> Machine:
    revisions = order_commits(newest_first, graph)
    position = {revision.commit.hash: index for index, revision in enumerate(revisions)}
    recency = list(dict.fromkeys(run.environment for run in newest_first))
    # At each commit the run that stands comes first.
    runs = sorted(
        newest_first, key=lambda run: (position[run.commit.hash], recency.index(run.environment))
    )
    sizes = [len(run.benchmarks) for run in runs]
    commits = np.repeat([position[run.commit.hash] for run in runs], sizes)
    run_numbers = np.repeat(range(len(runs)), sizes)
    environments = np.repeat([recency.index(run.environment) for run in runs], sizes)
    facts = [fact for run in runs for fact in run.facts]
    numbers = np.concatenate([run.numbers for run in runs])
    kernel_seconds = [each for run in runs for each in run.kernel_seconds]

    rows: dict[tuple[str, str], list[int]] = defaultdict(list)
    benchmarks: dict[tuple[str, str], Benchmark] = {}
    for row, benchmark in enumerate(each for run in runs for each in run.benchmarks):
        key = benchmark.name, benchmark.id
        rows[key].append(row)
        benchmarks[key] = benchmark

    tip = sum(revision.on_branch for revision in revisions) - 1
    ran_at = defaultdict(set)
    for key, found in rows.items():
        ran_at[_suite(benchmarks[key])].update(commits[found].tolist())

    def is_current(benchmark: Benchmark, measured: list[int]) -> bool:
        last = max((commit for commit in measured if commit <= tip), default=None)
        if last is None or last == tip:
            return last == tip
        if (wanted := plan.wants(benchmark)) is not None:
            return wanted
        return sum(last < at <= tip for at in ran_at[_suite(benchmark)]) < _RUNS_UNTIL_REMOVED

    # A failure names no library, so a peer that never ran a case is known by its other cases.
    peers = {
        case.impl
        for key, found in rows.items()
        if (case := benchmarks[key].case) and facts[found[-1]].is_peer
    }
    tracks = []
    for key in sorted(rows, key=lambda key: key[0]):  # within a sweep, the sweep's own order
        found, benchmark = rows[key], benchmarks[key]
        kept = [
            found[at] for at in _standing(*(a[found].tolist() for a in (commits, environments)))
        ]
        last_ok = next((facts[row] for row in reversed(kept) if facts[row].status == "ok"), None)
        is_peer = (
            last_ok.is_peer if last_ok else bool(benchmark.case and benchmark.case.impl in peers)
        )
        tracks.append(
            Track(
                benchmark=benchmark,
                commits=commits[kept],
                runs=run_numbers[kept],
                facts=[facts[row] for row in kept],
                numbers=_by_latest_method(numbers[kept], [facts[row] for row in kept]),
                kernel_seconds=[kernel_seconds[row] for row in kept],
                is_peer=is_peer or plan.is_installed(benchmark),
                is_current=is_current(benchmark, commits[kept].tolist()),
                sweep=plan.sweeps.get(benchmark.name),
            )
        )
    ceilings = [run.ceilings for run in runs]
    latest = next(run for run in runs if position[run.commit.hash] == tip)
    is_behind = any(track.is_current and tip not in track.commits for track in tracks)
    gap = _gap(latest, is_behind)
    return Machine(
        name=name, commits=revisions, tracks=tracks, ceilings=ceilings, gpu=latest.gpu, gap=gap
    )


def _by_latest_method(numbers: Floats, facts: Sequence[Facts]) -> Floats:
    """Without the figures that were taken in an older way, which would read as a change."""
    timed = [each for each in facts if each.status == "ok"]
    for column, metric in METRIC_OF.items() if timed else ():
        latest = metric.method(timed[-1])
        numbers[[metric.method(each) != latest for each in facts], COLUMNS.index(column)] = np.nan
    return numbers


def _gap(latest: Run, is_behind: bool) -> str:
    if latest.lacks_shards:
        return "A shard of the latest commit has no results"
    return "The latest commit's run did not finish" if latest.is_unfinished and is_behind else ""


def _suite(benchmark: Benchmark) -> str | None:
    """What is run together: a sweep, or all of a plain asv project."""
    return benchmark.name if benchmark.case else None


def _standing(commits: list[int], environments: list[int]) -> list[int]:
    """Each commit's first result, and any other that continues a neighbour's environment.

    A commit that is measured on both sides of an upgrade shows what the upgrade alone did.
    """
    firsts = np.unique(commits, return_index=True)[1].tolist()
    if len(firsts) == len(commits):
        return list(range(len(commits)))
    kept: list[int] = []
    for first, end in zip(firsts, [*firsts[1:], len(commits)], strict=True):
        others = {environments[row]: row for row in reversed(range(first, end))}
        del others[environments[first]]
        if kept and (before := others.pop(environments[kept[-1]], None)) is not None:
            kept.append(before)
        kept.append(first)
        if end < len(commits) and environments[end] in others:
            kept.append(others[environments[end]])
    return kept
