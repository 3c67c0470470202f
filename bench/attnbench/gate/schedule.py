"""Which cases get another process pair."""

from collections.abc import Iterator

from attnbench.compare.recording import Recording
from attnbench.compare.statistics import MAX_PAIRS
from attnbench.gate.decide import judge_cases
from attnbench.gate.verdicts import CaseReport


def unsettled(recording: Recording, *, min_pairs: int = 0) -> Iterator[list[int]]:
    """Yields the indices of the cases to measure next. The caller adds a pair to each.

    Every case is judged afresh each time, so one that had settled comes back if later pairs
    show the machine to be noisier than it seemed.
    """

    def is_due(case: CaseReport) -> bool:
        pairs = len(case.log.pairs) + case.log.lost_pairs
        if case.wants_pairs and pairs < MAX_PAIRS:
            return True
        return case.metric("time").ratio is not None and pairs < min_pairs

    while due := [index for index, case in enumerate(judge_cases(recording)) if is_due(case)]:
        yield due
