"""Whether a change makes the same call give other bits."""

from attnbench.core.metrics import UNREPEATABLE
from attnbench.gate.failures import accepted_for
from attnbench.gate.verdicts import Ruling
from attnbench.store.saved_gates import CaseLog

# A kernel with a rare race may repeat itself by luck, on the base's side only.
SIGHTINGS_FOR_RED = 8


def rule_on_repeatability(case: CaseLog) -> Ruling:
    on_base, on_head = (
        sum(pair.repeatable[side] is False for pair in case.pairs) for side in range(2)
    )
    if on_base or not on_head:
        return Ruling("same")
    what = (
        f"the same call gave other bits in {on_head} of the head's {len(case.pairs)} processes, "
        "and in none of the base's"
    )
    if reason := accepted_for(case, "repeatable"):
        return Ruling("accepted", f"{what} ({reason})")
    if on_head >= SIGHTINGS_FOR_RED:
        return Ruling(UNREPEATABLE, what)
    return Ruling("inconclusive", what, wants_pairs=True)
