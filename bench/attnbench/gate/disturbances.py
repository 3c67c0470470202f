"""Signs that the machine, and not the change, made the figures what they are."""

import math

from attnbench.measure.gpu_noise import is_held_down
from attnbench.store.saved_gates import CaseLog
from attnbench.text.wording import change, counted
from attnbench.verdict.evidence import Timing


def low_clocks(case: CaseLog) -> str | None:
    """Says so if the clocks were held far down in most pairs."""
    low = [pair.conditions for pair in case.pairs if is_held_down(pair.conditions)]
    if len(low) * 2 <= len(case.pairs):
        return None
    last = low[-1]
    why = ", ".join(last.throttled)
    return f"throttling ({why}) held the clocks at {last.sm_mhz} of {last.max_sm_mhz} MHz"


def cause_of_doubt(case: CaseLog) -> str:
    causes = []
    if any(pair.conditions.other_processes for pair in case.pairs):
        causes.append("another process on the card")
    if throttled := sorted({why for pair in case.pairs for why in pair.conditions.throttled}):
        causes.append(f"throttling ({', '.join(throttled)})")
    unknown = sorted({what for pair in case.pairs for what in pair.conditions.unknown})
    if unknown and not causes:
        causes.append(f"noise, or what the driver does not report ({', '.join(unknown)})")
    return f"{' and '.join(causes) or 'noise'}, after {counted(len(case.pairs), 'pair')}"


def moved_control(case: CaseLog, timing: Timing | None) -> str | None:
    """Says so if code that is the same on both sides timed differently, either way."""
    if not case.control or timing is None:
        return None
    estimate = timing.estimate
    if max(estimate.low, -estimate.high) <= math.log1p(case.threshold):
        return None
    return f"the machine moved: the control {case.id} changed by {change(math.exp(estimate.mean))}"
