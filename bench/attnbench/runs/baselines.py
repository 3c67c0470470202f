"""Each outcome of a run beside its baseline on the same problem, and the device's ceilings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from attnbench.implementations import BUILT_IN
from attnbench.measure.outcome import Outcome
from attnbench.measure.results import Ceilings

_SDPA = [name for name in BUILT_IN if name.startswith("sdpa")]


@dataclass(frozen=True)
class Comparison:
    outcome: Outcome
    baseline: Outcome | None
    ceilings: Ceilings | None

    @property
    def speedup(self) -> float | None:
        theirs = self.baseline.flops_per_second if self.baseline else None
        return _share(self.outcome.flops_per_second, theirs)

    @property
    def flops_share(self) -> float | None:
        by_dtype = self.ceilings.flops_per_second if self.ceilings else {}
        return _share(self.outcome.flops_per_second, by_dtype.get(self.outcome.case.dtype))

    @property
    def bytes_share(self) -> float | None:
        ceiling = self.ceilings.bytes_per_second if self.ceilings else None
        return _share(self.outcome.bytes_per_second, ceiling)


def compare(
    outcomes: Sequence[Outcome],
    ceilings: Mapping[str, Ceilings],
    named: Mapping[str, str | None] | None = None,
) -> list[Comparison]:
    """The baseline is the one `named` for the sweep, or else `sdpa`, or else a pinned back end.

    Among several, one with no knob set comes first, and then the fastest. If none is named and
    no SDPA ran a problem, it is the first of those that did.
    """

    def may_be_baseline(one: Outcome) -> bool:
        name = (named or {}).get(one.sweep)
        return one.case.impl == name if name else one.case.impl in _SDPA

    timed = [one for one in outcomes if one.flops_per_second and may_be_baseline(one)]
    timed.sort(key=lambda one: (one.case.impl == "sdpa", not one.case.knobs, one.flops_per_second))
    baselines = {(one.sweep, one.case.problem): one for one in timed}  # the last one stands
    rivals: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    for one in outcomes:
        if one.flops_per_second and not (named or {}).get(one.sweep):
            rivals[one.sweep, one.case.problem].append(one)
    baselines = {key: peers[0] for key, peers in rivals.items() if len(peers) > 1} | baselines
    return [
        Comparison(one, baselines.get((one.sweep, one.case.problem)), ceilings.get(one.case.device))
        for one in outcomes
    ]


def _share(rate: float | None, of: float | None) -> float | None:
    return rate / of if rate and of else None
