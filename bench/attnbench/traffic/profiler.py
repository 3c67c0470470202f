"""Runs cases in one worker under ncu, and in another only if a case brings that one down."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from attnbench.core.case import Device
from attnbench.core.errors import AttnbenchError
from attnbench.core.results import CaseFailed
from attnbench.measure.bare import EXIT_TIMEOUT
from attnbench.measure.ncu import (
    HOW_TO_PERMIT,
    REFUSAL,
    Counts,
    NoCounters,
    errors_in,
    launcher,
    read_counts,
)
from attnbench.measure.process import START_TIMEOUT, WorkerProcess
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job

# ncu stops the card at every kernel, and some implementations launch thousands.
TIMEOUT_FACTOR = 5
# The counters see the whole card. Whatever else uses it only adds bytes, so the least count stands.
CALLS_A_CASE = 2


class Profiler:
    """Its worker starts at once, but stays off the GPU until `count`. `log` gets the output."""

    def __init__(self, ncu: str, subject: Subject, device: Device, log: Path) -> None:
        self._ncu, self._subject, self._device, self._log = ncu, subject, device, log
        self._scratch = TemporaryDirectory(prefix="attnbench-")
        self._output = Path(self._scratch.name, "ncu.csv")
        self._earlier_output = ""
        self._worker = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.kill()
        self._scratch.cleanup()

    def count(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Counts | CaseFailed]]:
        waiting = list(jobs)
        while waiting:
            if not self._worker.alive:
                self._worker = self._start()
            ran, failure = self._run(waiting)
            counts = self._read(ran, whole=failure is None)
            yield from zip(waiting, counts, strict=False)
            if failure:
                yield waiting.pop(ran), failure
            # ncu reports when it exits. If it was killed, what it had counted is counted again.
            del waiting[: len(counts)]

    def _start(self) -> WorkerProcess:
        self._output.unlink(missing_ok=True)
        try:
            command = launcher(self._ncu, self._output)
            return WorkerProcess(self._subject, self._device, launcher=command)
        except OSError as error:
            raise NoCounters(f"{self._ncu} does not run ({error.strerror}): mend that") from None

    def _run(self, jobs: Sequence[Job]) -> tuple[int, CaseFailed | None]:
        """How many ran, and what stopped the next one."""
        try:
            self._worker.attach()
            self._worker.request("start_counting", timeout=START_TIMEOUT)
        except (AttnbenchError, CaseFailed) as error:
            raise self._broken(getattr(error, "reason", str(error))) from None
        if REFUSAL in self._printed():
            raise self._broken(REFUSAL)
        try:
            for number, job in enumerate(jobs):
                try:
                    for _ in range(CALLS_A_CASE):
                        self._worker.request("count", job, timeout=TIMEOUT_FACTOR * job.timeout)
                except CaseFailed as failure:
                    return number, failure
            return len(jobs), None
        finally:
            self._worker.stop(EXIT_TIMEOUT)

    def _read(self, cases: int, *, whole: bool) -> list[Counts]:
        output = self._printed()
        try:
            counts = read_counts(output)
        except ValueError as error:
            if whole:
                raise self._broken(str(error)) from None
            counts = []
        calls = cases * CALLS_A_CASE
        if REFUSAL in output or (whole and len(counts) != calls):
            raise self._broken(f"it reported {len(counts)} calls of {calls}")
        self._keep(output)
        by_case = zip(*[iter(counts[:calls])] * CALLS_A_CASE, strict=False)
        return [min(own, key=lambda call: call.hbm_bytes) for own in by_case]

    def _broken(self, symptom: str) -> NoCounters:
        output = self._printed()
        self._keep(output)
        if REFUSAL in output + symptom:
            return NoCounters(f"the driver refuses this user its counters: {HOW_TO_PERMIT}")
        cause = f"{errors_in(output)} {symptom}".strip(" .")
        return NoCounters(f"ncu failed: {cause}. Its output, in {self._log}, may say what to mend")

    def _printed(self) -> str:
        return self._output.read_text(errors="replace") if self._output.exists() else ""

    def _keep(self, output: str) -> None:
        self._earlier_output += output
        try:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            self._log.write_text(self._earlier_output)
        except OSError as error:
            raise AttnbenchError(f"cannot write {self._log}: {error.strerror}") from None
