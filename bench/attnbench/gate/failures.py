"""The verdict on a case that one side, or both, could not run."""

from attnbench.compare.recording import CaseLog
from attnbench.gate.verdicts import Ruling
from attnbench.measure.results import FAULTS, Measurement

_PHRASES = {
    "skipped": "skips it",
    "oom": "runs out of memory",
    "wrong": "gives a wrong result",
    "error": "fails",
    "timeout": "times out",
}


def rule_on_failure(case: CaseLog) -> Ruling | None:
    """None if both sides ran it, and it is to be judged by its figures."""
    base = case.base or Measurement(status="ok")
    head = case.head or Measurement(status="ok")
    if base.status == "ok" and (removal := _accepted_removal(case, head)):
        return removal
    if head.status == "ok":
        return None if base.status == "ok" else Ruling("new", _tell("base", base))
    if base.status == "ok" or _is_first_fault(base, head):
        return Ruling("broken", _tell("head", head))
    if (base.status, base.reason) == (head.status, head.reason):
        return Ruling("skipped", f"each side {_PHRASES[head.status]}: {head.reason}")
    return Ruling("skipped", f"{_tell('base', base)}; {_tell('head', head)}")


def _accepted_removal(case: CaseLog, head: Measurement) -> Ruling | None:
    dropped = case.listed_by == "base"
    gone = head.status != "wrong" if dropped else head.status in ("skipped", "oom")
    for accept in case.accept:
        if gone and accept.metric == "removed":
            return Ruling("accepted", f"removed ({accept.reason})")
    return None


def _is_first_fault(base: Measurement, head: Measurement) -> bool:
    """Whether the head brings a fault to a case that the base merely did not run."""
    if base.status == "skipped":
        return head.status in FAULTS
    return base.status == "oom" and head.status == "wrong"


def _tell(side: str, measurement: Measurement) -> str:
    return f"the {side} {_PHRASES[measurement.status]}: {measurement.reason}"
