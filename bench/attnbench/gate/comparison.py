"""Two versions of a repository, measured against each other until their cases settle."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from attnbench.core.pairs import SideName
from attnbench.gate.accepts import added_accepts
from attnbench.gate.leaks import edited_code, find_leak, not_loaded, note_on_ignored_code
from attnbench.gate.pins import moved_pins
from attnbench.gate.plan import plan_gate
from attnbench.gate.renames import find_renames
from attnbench.gate.schedule import deal_cards, unsettled
from attnbench.gate.selection import Selection, former_names, read_sweeps
from attnbench.gate.side import Side
from attnbench.measure.environment import probe_environment
from attnbench.measure.pair import WorkerPair
from attnbench.measure.spread import on_each_card
from attnbench.project.subject import Subject
from attnbench.store.pair_logs import log_a_pair
from attnbench.store.saved_gates import CaseLog, Recording
from attnbench.sweep.model import Job

OnPair = Callable[[int, int, int | None], None]  # a pair's number, its count of cases, its card

_CHECKING = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Effort:
    budget: float  # seconds of measuring; a case that has begun is finished
    min_pairs: int = 0
    cards: int = 1


@dataclass(frozen=True, kw_only=True)
class Comparison:
    base: Side
    head: Side
    jobs: list[Job]
    recording: Recording  # its cases are those of `jobs`, in order

    def measure(self, effort: Effort, *, on_pair: OnPair = lambda *_: None) -> None:
        """Fills in the recording."""
        cases = self.recording.cases
        if effort.cards > 1:
            for case, card in zip(cases, deal_cards(self.jobs, effort.cards), strict=True):
                case.card = card
        one_at_a_time = threading.Lock()

        def tell(number: int, due: int, card: int | None) -> None:
            with one_at_a_time:
                on_pair(number, due, card)

        # With several cards this leaves the CPU's cases, which the cards' workers would disturb.
        self._measure_on(None, effort, tell)
        if cards := {case.card for case in cases} - {None}:
            on_each_card(len(cards), lambda card: self._measure_on(card, effort, tell))
        if not self.recording.refusal and any(map(_only_base_fails, cases)):
            self.recording.notes += note_on_ignored_code(self.base.checkout)

    def _measure_on(self, card: int | None, effort: Effort, on_pair: OnPair) -> None:
        subjects: dict[SideName, Subject] = {
            "base": replace(self.base.subject(self.head), card=card or 0),
            "head": replace(self.head.subject(self.base), card=card or 0),
        }
        recording = self.recording
        own = zip(self.jobs, recording.cases, strict=True)
        with WorkerPair({"base": self.base.own_job, "head": self.head.own_job}, subjects) as pair:
            if any(job.case.device == "cuda" and log.card == card for job, log in own):
                pair.take_the_card()
            deadline = time.monotonic() + effort.budget
            schedule = unsettled(recording, min_pairs=effort.min_pairs, card=card)
            for number, due in enumerate(schedule, 1):
                if recording.refusal:
                    return
                on_pair(number, len(due), card)
                pair.expect([self.jobs[index] for index in due])
                for index in due:
                    if time.monotonic() > deadline:
                        if (note := _out_of_time(effort.budget)) not in recording.notes:
                            recording.notes.append(note)
                        self._check_files(pair)
                        return
                    log_a_pair(pair, self.jobs[index], recording.cases[index])
                pair.close(keep_judges=True)
                self._check_files(pair)

    def _check_files(self, pair: WorkerPair) -> None:
        if leak := find_leak(self.base, self.head, pair.files_used):
            self.recording.refusal = leak
        with _CHECKING:  # each card has a thread
            unloaded = not_loaded(self.recording.unloaded, self.head, pair.files_used["head"])
            self.recording.unloaded = unloaded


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
        *new.invalid.values(),
        *(new.unknown[name] for name in new.unknown if name in old.unknown),
    ):
        raise error
    if old.unknown:
        names = [*selection.sweeps, *former_names(base.checkout, head.checkout)]
        old = read_sweeps(names, base.checkout, top=top, has_gpu=bool(gpu))
    base, head = base.with_sweeps(old).built(), head.with_sweeps(new).built()
    accepts, spent = added_accepts(base, head)
    renames = find_renames(base, head, accepts)
    base = replace(base, stand_ins=renames.earlier, doubts=renames.doubts)
    head = replace(head, stand_ins=renames.later, replaced=renames.replaced)
    plan = plan_gate(base, head, selection, accepts, has_gpu=bool(gpu), threshold=threshold)
    notes = [
        *_note_on_pins(base, head),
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
        gaps=plan.gaps,
        unloaded=edited_code(base, head),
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
