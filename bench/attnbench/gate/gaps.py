"""What a gate did not compare. With a gap among its cases, it is never green."""

from collections.abc import Iterator, Sequence

from attnbench.core.grouping import grouped
from attnbench.gate.verdicts import CaseReport
from attnbench.store.saved_gates import Recording
from attnbench.text.wording import first_few

FILES_NAMED = 10


def gaps_among(cases: Sequence[CaseReport]) -> Iterator[str]:
    """A kernel may decline some of its cases on both sides, but not all that a sweep gives it."""
    required = (case for case in cases if case.log.required)
    kernels = grouped(required, lambda case: (case.log.sweep, case.log.id.partition("/")[0]))
    is_shared = any(pair.conditions.other_processes for case in cases for pair in case.log.pairs)
    for (sweep, impl), own in kernels.items():
        skipped = [case for case in own if case.verdict == "skipped"]
        interpreted = [case for case in skipped if case.log.timer == "interpreter"]
        if any(case.log.wants_gpu for case in interpreted):
            yield f"{impl} of {sweep} was not timed, as Triton needs a GPU for that"
        elif len(skipped) == len(own) and not interpreted:
            yield (
                f"no case of {impl} in {sweep} was compared ({skipped[0].reason}). If it cannot "
                "run here, take it out of the sweep or mark it `optional: true`"
            )
        elif is_shared and any(case.log.head and case.log.head.status == "oom" for case in skipped):
            yield f"{impl} of {sweep} ran out of memory while another process used the card"


def note_on_unloaded(recordings: Sequence[Recording]) -> Iterator[str]:
    """No gap, or a change to a test or a script under `sources` could never be merged."""
    if names := sorted(set.intersection(*(set(each.unloaded) for each in recordings))):
        yield (
            f"Not compared: the change edits {first_few(names, FILES_NAMED)}, which no "
            "case was seen to load."
        )
