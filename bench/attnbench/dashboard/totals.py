"""Each step of a model, commit by commit, as the page is told it."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from attnbench.core.steps import Step
from attnbench.dashboard.standings import entry_at
from attnbench.history.model import Machine
from attnbench.verdict.peers import Entry
from attnbench.verdict.totals import Total, find_totals

Json = dict[str, Any]


def describe_steps(machine: Machine) -> list[Json]:
    by_commit = defaultdict(list)
    for at, track in enumerate(machine.tracks):
        if not (case := track.benchmark.case) or not any(facts.shares for facts in track.facts):
            continue
        times = zip(*(each.tolist() for each in track.times[:4]), strict=True)
        # A commit that was measured on both sides of an upgrade counts with its later result.
        latest = dict(zip(track.commits.tolist(), enumerate(times), strict=True))
        for commit, (row, time) in latest.items():
            entry = entry_at(at, row, case.problem, time, machine)
            by_commit[commit].append((entry, case, track.facts[row].shares))
    steps: dict[tuple[str, Step], list[Json]] = defaultdict(list)
    for commit in sorted(by_commit):
        tracks = defaultdict(list)
        for entry, _, shares in by_commit[commit]:
            for share in shares:
                tracks[entry.sweep, share.step].append(entry.source)
        for total in find_totals(by_commit[commit]):
            key = total.sweep, total.step
            steps[key].append({"commit": commit, "tracks": tracks[key], **_total(total)})
    return [
        {"sweep": sweep, **asdict(step), "left_out": [*map(str, step.left_out)], "totals": totals}
        for (sweep, step), totals in steps.items()
    ]


def _total(total: Total) -> Json:
    def track(entry: Entry | None) -> int | None:
        return entry and entry.source

    parts = [{"track": track(part.fastest), "seconds": part.seconds} for part in total.parts]
    return {"seconds": total.seconds, "torch_seconds": total.torch_seconds, "parts": parts}
