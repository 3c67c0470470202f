"""Reads users' operators in a worker, so that their code never runs in this process."""

from collections.abc import Callable
from functools import cache

from attnbench.core.errors import UsageError
from attnbench.core.results import CaseFailed
from attnbench.core.spec import Definition
from attnbench.measure.process import START_TIMEOUT, WorkerProcess
from attnbench.project.subject import Subject


def operator_finder(subject_for: Callable[[str], Subject]) -> Callable[[str], Definition]:
    """`subject_for` says where a module is to be looked for."""

    @cache
    def find(target: str) -> Definition:
        worker = WorkerProcess(subject_for(target.partition(":")[0]), "cpu")
        try:
            definition: Definition = worker.request("define", target, timeout=START_TIMEOUT)
        except CaseFailed as failure:
            raise UsageError(failure.reason) from None
        finally:
            worker.kill()
        return definition

    return find
