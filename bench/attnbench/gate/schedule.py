"""Which card a case is measured on, and which cases get another process pair."""

from collections.abc import Iterator, Sequence

from attnbench.core.digest import digest
from attnbench.gate.decide import judge_card
from attnbench.gate.verdicts import CaseReport
from attnbench.store.saved_gates import Recording
from attnbench.sweep.model import Job


def deal_cards(jobs: Sequence[Job], count: int) -> list[int | None]:
    """A problem's cases share a card, so that a control stays with what it vouches for."""
    on_gpu = dict.fromkeys(job.case.problem for job in jobs if job.case.device == "cuda")
    problems = sorted(on_gpu, key=digest)  # a shuffle, to spread the long ones
    cards = {problem: number % count for number, problem in enumerate(problems)}
    return [cards[job.case.problem] if job.case.device == "cuda" else None for job in jobs]


def unsettled(
    recording: Recording, *, min_pairs: int = 0, card: int | None = None
) -> Iterator[list[int]]:
    """Yields the indices of the cases to measure next. The caller adds a pair to each.

    Every case is judged afresh each time, so one that had settled comes back if later pairs
    show the machine to be noisier than it seemed.
    """

    def is_due(case: CaseReport) -> bool:
        pairs = len(case.log.pairs) + case.log.lost_pairs
        if case.wants_pairs and pairs < case.log.most_pairs:
            return True
        return case.metric("time").ratio is not None and pairs < min_pairs

    while due := [index for index, case in judge_card(recording, card).items() if is_due(case)]:
        yield due
