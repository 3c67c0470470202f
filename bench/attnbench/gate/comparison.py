"""Two versions of a repository, measured against each other until their cases settle."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from attnbench.compare.pair import WorkerPair
from attnbench.compare.recording import CaseLog, Recording, SideName
from attnbench.gate.accepts import added_accepts
from attnbench.gate.leaks import find_leak, note_on_ignored_code
from attnbench.gate.pins import moved_pins
from attnbench.gate.plan import plan_gate
from attnbench.gate.renames import find_renames
from attnbench.gate.schedule import unsettled
from attnbench.gate.selection import Selection, read_sweeps
from attnbench.gate.side import Side
from attnbench.measure.card import gpu_turn
from attnbench.measure.environment import probe_environment
from attnbench.measure.subject import Subject
from attnbench.sweep.model import Job


@dataclass(frozen=True, kw_only=True)
class Effort:
    budget: float  # seconds of measuring; a case that has begun is finished
    min_pairs: int = 0


@dataclass(frozen=True, kw_only=True)
class Comparison:
    base: Side
    head: Side
    jobs: list[Job]
    recording: Recording  # its cases are those of `jobs`, in order

    def measure(self, effort: Effort, *, on_pair: Callable[[int, int], None] | None = None) -> None:
        """Fills in the recording. `on_pair` is told each pair's number and count of cases."""
        sides: dict[SideName, Side] = {"base": self.base, "head": self.head}
        subjects: dict[SideName, Subject] = {
            "base": self.base.subject(self.head),
            "head": self.head.subject(self.base),
        }
        # Workers are killed before the pool is joined, or Ctrl-C would wait for a hung kernel.
        with ThreadPoolExecutor(len(sides)) as pool, ExitStack() as stack:

            def new_pair() -> WorkerPair:
                return stack.enter_context(closing(WorkerPair(sides, subjects, pool)))

            upcoming = new_pair()
            if any(job.case.device == "cuda" for job in self.jobs):
                upcoming.prefetch("cuda")
                stack.enter_context(gpu_turn())
            deadline = time.monotonic() + effort.budget
            for number, due in enumerate(unsettled(self.recording, min_pairs=effort.min_pairs), 1):
                if on_pair:
                    on_pair(number, len(due))
                pair, upcoming = upcoming, new_pair()
                # CPU cases go first, while no import competes with them.
                due.sort(key=lambda index: self.jobs[index].case.device == "cuda")
                pair.expect([self.jobs[index] for index in due])
                for index in due:
                    if time.monotonic() > deadline:
                        self.recording.notes.append(_out_of_time(effort.budget))
                        self._check_files(pair)
                        return
                    if self.jobs[index].case.device == "cuda":
                        upcoming.prefetch("cuda")
                    pair.measure(self.jobs[index], self.recording.cases[index])
                pair.close()
                if not self._check_files(pair):
                    return
        if any(_only_base_fails(case) for case in self.recording.cases):
            self.recording.notes += note_on_ignored_code(self.base.checkout)

    def _check_files(self, pair: WorkerPair) -> bool:
        self.recording.refusal = find_leak(self.base, self.head, pair.files_used)
        return self.recording.refusal is None


def _only_base_fails(case: CaseLog) -> bool:
    ran = [side is not None and side.status == "ok" for side in (case.base, case.head)]
    return case.listed_by != "head" and ran == [False, True]


def prepare_comparison(
    base: Side, head: Side, selection: Selection, *, top: Path, threshold: float | None
) -> Comparison:
    """Reads both sides' sweeps and builds them. `top` is the user's work tree."""
    environments = [probe_environment(side.interpreter) for side in (base, head)]
    gpu = environments[0].gpu or environments[1].gpu
    old, new = (
        read_sweeps(selection.sweeps, side.checkout, top=top, has_gpu=bool(gpu))
        for side in (base, head)
    )
    for error in (
        *new.invalid,
        *(new.unknown[name] for name in new.unknown if name in old.unknown),
    ):
        raise error
    base = replace(base, sweeps=old.sweeps, has_invalid_sweep=bool(old.invalid))
    head = replace(head, sweeps=new.sweeps)
    base, head = base.built(), head.built()
    accepts, spent = added_accepts(base, head)
    renames = find_renames(base, head, accepts)
    base = replace(base, stand_ins=renames.earlier, doubts=renames.doubts)
    head = replace(head, stand_ins=renames.later, replaced=renames.replaced)
    plan = plan_gate(base, head, selection, accepts, has_gpu=bool(gpu), threshold=threshold)
    notes = [
        *_note_on_pins(base, head),
        # Refusing would block the very change that mends the file.
        *(
            f"A sweep of the base is invalid, so the head's counts: {error}"
            for error in old.invalid
        ),
        *renames.notes,
        *spent,
        *plan.notes,
    ]
    on_gpu = any(job.case.device == "cuda" for job in plan.jobs)
    recording = Recording(
        device=gpu if on_gpu else environments[0].cpu if plan.jobs else None,
        base=base.version,
        head=head.version,
        shard=plan.shard,
        notes=notes,
        cases=plan.logs,
    )
    return Comparison(base=base, head=head, jobs=plan.jobs, recording=recording)


def _note_on_pins(base: Side, head: Side) -> list[str]:
    libraries = base.version.libraries
    if libraries != head.version.libraries:
        return []
    if not (moved := moved_pins(base.checkout, head.checkout)):
        return []
    return [
        f"The change moves the pin of {', '.join(moved)}, but both sides ran in one environment "
        f"({libraries}), so the upgrade itself was not judged. Give each side its own with "
        "--base-python and --head-python."
    ]


def _out_of_time(budget: float) -> str:
    return f"The time budget of {budget:g} s ran out; --budget raises it."
