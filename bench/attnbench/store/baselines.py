"""Each result of a run beside its baseline on the same problem, and the device's ceilings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import exp, log
from statistics import fmean

from attnbench.core.grouping import grouped
from attnbench.core.results import Ceilings, Result
from attnbench.operators import operator_of


@dataclass(frozen=True)
class Comparison:
    result: Result
    baseline: Result | None
    ceilings: Ceilings | None

    @property
    def speedup(self) -> float | None:
        theirs = self.baseline.speed if self.baseline else None
        return _share(self.result.speed, theirs)

    @property
    def flops_share(self) -> float | None:
        by_dtype = self.ceilings.flops_per_second if self.ceilings else {}
        return _share(self.result.flops_per_second, by_dtype.get(self.result.case.dtype))

    @property
    def is_incredible(self) -> bool:
        """It is then never the fastest, and in no mean."""
        result, ceilings = self.result, self.ceilings
        rate, dtype = result.flops_per_second, result.case.dtype
        return bool(ceilings and ceilings.rule_out(rate, dtype, result.tolerance))

    @property
    def bytes_share(self) -> float | None:
        ceiling = self.ceilings.bytes_per_second if self.ceilings else None
        return _share(self.result.bytes_per_second, ceiling)


def compare(
    results: Sequence[Result], ceilings: Mapping[str, Ceilings], named: Mapping[str, str]
) -> list[Comparison]:
    """The baseline is the one `named` for the sweep, or else one of the operator's.

    Among several, one with no knob set comes first, and then the fastest. If none is named and
    none of the operator's ran a problem, it is the first of those that did.
    """

    def baseline_among(peers: list[Result]) -> Result | None:
        name = named.get(peers[0].sweep)
        wanted = [name] if name else operator_of(peers[0].case).baselines
        if found := [one for one in peers if one.case.impl in wanted]:
            return max(reversed(found), key=_preference)
        return peers[0] if len(peers) > 1 and not name else None

    timed = grouped((one for one in results if one.speed), _problem)
    baselines = {problem: baseline_among(peers) for problem, peers in timed.items()}
    return [
        Comparison(one, baselines.get(_problem(one)), ceilings.get(one.case.device))
        for one in results
    ]


def mean_speedup(rows: Sequence[Comparison]) -> float:
    """Geometric, and weighted by the layers that each case stands for."""
    timed = [(log(row.speedup), row.result.layers or 1) for row in rows if row.speedup]
    return exp(fmean(*zip(*timed, strict=True)))


def _problem(one: Result) -> tuple[str, str]:
    return one.sweep, one.case.problem


def _preference(one: Result) -> tuple[bool, bool, float]:
    is_first = one.case.impl == operator_of(one.case).baselines[0]
    return is_first, not one.case.knobs, one.speed or 0


def _share(rate: float | None, of: float | None) -> float | None:
    return rate / of if rate and of else None
