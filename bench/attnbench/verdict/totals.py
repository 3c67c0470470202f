"""What attention takes in one step of a whole model: each kind of layer, at its fastest."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from attnbench.core.case import Case
from attnbench.core.steps import LayerKind, Share, Step
from attnbench.operators import operator_of
from attnbench.verdict.peers import Entry, fastest_first


class Part(NamedTuple):
    kind: LayerKind
    fastest: Entry | None  # None if nothing was timed
    in_torch: Entry | None  # the fastest that needs nothing else installed

    @property
    def seconds(self) -> float | None:
        return self._of_all_layers(self.fastest)

    @property
    def torch_seconds(self) -> float | None:
        return self._of_all_layers(self.in_torch)

    def _of_all_layers(self, entry: Entry | None) -> float | None:
        return self.kind.layers * float(entry.time.value) if entry and entry.time else None


class Total(NamedTuple):
    """A sum is None unless it has every kind of layer."""

    sweep: str
    step: Step
    parts: list[Part]

    @property
    def seconds(self) -> float | None:
        return _whole([part.seconds for part in self.parts])

    @property
    def torch_seconds(self) -> float | None:
        return _whole([part.torch_seconds for part in self.parts])

    @property
    def cache_bytes(self) -> int:
        return sum(kind.cache_bytes for kind in self.step.kinds)


def find_totals(results: Iterable[tuple[Entry, Case, Sequence[Share]]]) -> list[Total]:
    """The results must be of one commit on one machine."""
    steps: dict[tuple[str, Step], dict[tuple[int, bool], list[Entry]]] = {}
    for entry, case, shares in results:
        for share in shares:
            timed = steps.setdefault((entry.sweep, share.step), defaultdict(list))
            for only_torch in {False, case.impl in operator_of(case).in_torch}:
                timed[share.kind, only_torch] += [entry] if entry.time else []
    return [
        Total(
            sweep,
            step,
            [
                Part(kind, _fastest(timed[at, False]), _fastest(timed[at, True]))
                for at, kind in enumerate(step.kinds)
            ],
        )
        for (sweep, step), timed in steps.items()
    ]


def _fastest(entries: list[Entry]) -> Entry | None:
    return next(iter(fastest_first(entries)), None)


def _whole(seconds: list[float | None]) -> float | None:
    return None if None in seconds else sum(filter(None, seconds))
