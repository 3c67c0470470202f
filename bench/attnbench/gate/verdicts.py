"""What a gate concludes, for each case and for the whole change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from attnbench.core.errors import Exit
from attnbench.core.metrics import BEYOND_A_LIMIT, UNREPEATABLE
from attnbench.store.saved_gates import CaseLog, Version
from attnbench.verdict.evidence import Difference

# Worst first.
CASE_VERDICTS = (
    "broken",
    UNREPEATABLE,
    *BEYOND_A_LIMIT,
    "inconclusive",
    "accepted",
    "faster",
    "new",
    "skipped",
    "same",
)

GateVerdict = Literal["pass", "fail", "inconclusive"]
EXIT_STATUS: Mapping[GateVerdict, Exit] = {
    "pass": Exit.OK,
    "fail": Exit.SUBJECT_AT_FAULT,
    "inconclusive": Exit.NO_VERDICT,
}


@dataclass(frozen=True)
class Ruling:
    verdict: str
    reason: str | None = None
    wants_pairs: bool = False  # more pairs could change the verdict
    ratio: float = 1.0  # of the metric that the verdict rests on


@dataclass(frozen=True, kw_only=True)
class CaseReport:
    log: CaseLog
    verdict: str
    reason: str | None
    wants_pairs: bool = False
    ratio: float = 1.0
    metrics: Mapping[str, Difference] = field(default_factory=dict)
    detectable: float | None = None  # the smallest slowdown that these pairs would call red

    def metric(self, name: str) -> Difference:
        return self.metrics.get(name, Difference())


@dataclass(frozen=True, kw_only=True)
class Report:
    verdict: GateVerdict
    reason: str
    cases: tuple[CaseReport, ...]
    notes: tuple[str, ...] = ()
    device: str | None = None
    base: Version | None = None
    head: Version | None = None

    def worst_first(self) -> list[CaseReport]:
        return sorted(self.cases, key=lambda case: badness(case.verdict, case.ratio))


def badness(verdict: str, ratio: float) -> tuple[int, float]:
    """Sorts the worst first."""
    rank = CASE_VERDICTS.index("slower" if verdict in BEYOND_A_LIMIT else verdict)
    return rank, ratio if verdict == "faster" else -ratio
