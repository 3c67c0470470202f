"""The verdict on a case that one side, or both, could not run."""

import re
from dataclasses import replace

from attnbench.core.pairs import SideName
from attnbench.core.results import FAULTS, Measurement
from attnbench.gate.verdicts import Ruling
from attnbench.project.subject import ABSENT
from attnbench.store.saved_gates import CaseLog

_PHRASES = {
    "skipped": "skips it",
    "oom": "runs out of memory",
    "wrong": "gives a wrong result",
    "error": "fails",
    "timeout": "times out",
}
# An exception from the kernel's call, other than for a module, a library or a file that it lacks.
_RAISED_IN_CALL = re.compile(r"(?!(Import|ModuleNotFound|FileNotFound|OS)Error)\w+ at \S+:\d+: ")


def rule_on_failure(case: CaseLog) -> Ruling | None:
    """None if both sides ran it, and it is to be judged by its figures."""
    base, head = _outcome(case, "base"), _outcome(case, "head")
    if (reason := accepted_for(case, "removed")) and _is_removed(case, base):
        return Ruling("accepted", f"removed ({reason})")
    if base.status == "ok":
        return None if head.status == "ok" else Ruling("broken", _tell("head", head))
    if _is_first_fault(base, head):
        return Ruling("broken", _tell("head", head))
    excuse = accepted_for(case, "new")
    if head.status == "ok":
        if excuse:
            return Ruling("accepted", f"not compared ({excuse}): {_tell('base', base)}")
        return Ruling("inconclusive" if _is_lost(case, base) else "new", _tell("base", base))
    in_doubt = head.status in FAULTS or (_is_lost(case, base) and not excuse)
    if (base.status, base.reason) == (head.status, head.reason):
        told = f"each side {_PHRASES[head.status]}: {head.reason}"
    else:
        told = f"{_tell('base', base)}; {_tell('head', head)}"
    return Ruling("inconclusive" if in_doubt else "skipped", told)


def base_answered(case: CaseLog) -> bool:
    """Whether the base's kernel was reached, and gave a result or declined to."""
    base = _outcome(case, "base")
    return base.status not in ("error", "timeout") and not _is_absent(base)


def way_out(case: CaseLog) -> str | None:
    """For a case that has no verdict because it does not run."""
    base, head = _outcome(case, "base"), _outcome(case, "head")
    if head.status in FAULTS:
        return (
            "A case that fails on both sides leaves the gate with no verdict. Mend it, with an "
            "`accept` entry of `metric: new`, or delete it, with one of `metric: removed`."
        )
    if not _is_lost(case, base):
        return None
    return (
        "Where the base does not run, there is nothing to compare with. If this change mends "
        "it, say so in an `accept` entry with `metric: new`."
    )


def _outcome(case: CaseLog, side: SideName) -> Measurement:
    """A side that lists a case must have its function: lacking it is an error, and no skip."""
    found: Measurement = getattr(case, side) or Measurement(status="ok")
    if _is_absent(found) and case.listed_by in (side, "both"):
        return replace(found, status="error")
    return found


def _is_absent(found: Measurement) -> bool:
    return found.status == "skipped" and ABSENT in (found.reason or "")


def _is_lost(case: CaseLog, base: Measurement) -> bool:
    """Whether the base may well have a time for the case, which we failed to get."""
    return base.status in ("error", "timeout") and not _is_beyond_base(case, base)


def _is_beyond_base(case: CaseLog, base: Measurement) -> bool:
    """Whether the change adds a case that the base's kernel was never meant to take."""
    return case.listed_by == "head" and bool(_RAISED_IN_CALL.match(base.reason or ""))


def _is_removed(case: CaseLog, base: Measurement) -> bool:
    status = case.head.status if case.head else "ok"
    if base.status in ("skipped", "oom"):
        return False
    if case.replaced:
        # Its kernel stays, so the base must show that it runs: or the new cases would pass unseen.
        has_run = case.base is not None and not _is_lost(case, base)
        return has_run and not (case.renamed and status == "ok")
    if case.listed_by != "base":
        return status in ("skipped", "oom")
    return status != "wrong" or base.status in FAULTS


def _is_first_fault(base: Measurement, head: Measurement) -> bool:
    """Whether the head brings a fault to a case that the base merely did not run."""
    if base.status == "skipped":
        return head.status in FAULTS
    return base.status == "oom" and head.status == "wrong"


def accepted_for(case: CaseLog, metric: str) -> str | None:
    return next((accept.reason for accept in case.accept if accept.metric == metric), None)


def _tell(side: str, measurement: Measurement) -> str:
    return f"the {side} {_PHRASES[measurement.status]}: {measurement.reason}"
