"""One case in the judge: a worker that never runs the code under test, and only reads its bytes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from attnbench.core.results import CaseFailed, Errors, Mismatch
from attnbench.core.ruler import Tensors, have_same_bits
from attnbench.measure.answer import Answer
from attnbench.measure.worker.honesty import check_reachable
from attnbench.measure.worker.loading import ruler_for
from attnbench.measure.worker.outbox import collect
from attnbench.operators import operator_of
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job


def load_libraries() -> None:
    """Those that a GPU loads at their first use, which can happen while the kernel compiles."""
    for dtype in (torch.float64, torch.float32, torch.bfloat16):
        values = torch.randn(2, 128, 128, dtype=dtype, device="cuda")
        (values @ values.mT).softmax(-1).abs().amax(-1).isfinite().all().item()


class Judge:
    def __init__(self, subject: Subject, job: Job) -> None:
        self._job, self._device, self._ruler = job, job.case.device, ruler_for(subject, job)
        self._subject = subject
        is_counted = operator_of(job.case).needs_counting(job.case)
        with self._without_imports():
            self.seen = self._ruler.count(self._device) if is_counted else None
        self.probe_names = [probe.name for probe in self._ruler.probes]
        self._kept: dict[str, tuple[int, Tensors]] = {}

    def check(self, answer: Answer, probe: int | None) -> Errors:
        """Of an answer to `Trial.answer`."""
        return self._check(answer.seed, collect(answer, self._device), probe, every_value=False)

    def keep(self, answer: Answer, role: str) -> None:
        """In place of the last one that had this role. It is checked when the timing is over."""
        self._kept.pop(role, None)
        self._kept[role] = answer.seed, collect(answer, self._device)

    def check_kept(self, role: str, every_value: bool) -> None:
        try:
            self._check(*self._kept[role], None, every_value=every_value)
        except CaseFailed as failure:
            why = f"{failure.reason} (in the {role})"
            raise CaseFailed(failure.status, why, failure.mismatch) from None

    def check_rate(self, seconds: float) -> None:
        check_reachable(self._job, self._ruler, self.seen, seconds)

    def is_repeated(self, answer: Answer, role: str) -> bool:
        """Whether a second call on the same values gave the same bits."""
        (seed, first), second = self._kept[role], collect(answer, self._device)
        if first.keys() != second.keys():
            return False
        if all(have_same_bits(each, second[name]) for name, each in first.items()):
            return True
        return self._ruler.differ_only_where_free(seed, first, second)

    def _check(
        self, seed: int, results: Tensors, number: int | None, *, every_value: bool
    ) -> Errors:
        probe = self._ruler.timed_probe if number is None else self._ruler.probes[number]
        every_value = every_value or bool(probe and number is not None and probe.every_value)
        try:
            with self._without_imports():
                return self._ruler.check(self._ruler.draw(seed, probe), results, probe, every_value)
        except CaseFailed as failure:
            if not probe:
                raise
            why = f"on inputs with {probe.name}, {failure.reason}{probe.advice}"
            mismatch: Mismatch | None = failure.mismatch
            raise CaseFailed(
                failure.status, why, mismatch and replace(mismatch, inputs=probe.name)
            ) from None

    @contextmanager
    def _without_imports(self) -> Iterator[None]:
        """A module that an operator imports late is not in its copy, so a change could edit it."""
        before = {*sys.modules}
        yield
        late = sorted(filter(self._subject.owns, sys.modules.keys() - before))
        if late and self._job.definition:
            why = f"the operator imports {late[0]} as it runs: import it at the top of the file"
            raise CaseFailed("error", why)
