"""Which `accept` entries a change adds. One that was merged has had its use, even if edited."""

import re
from collections.abc import Callable, Mapping
from difflib import SequenceMatcher

from attnbench.gate.side import Side
from attnbench.sweep.model import Accept

SAME_WORDS = 0.8  # how alike two reasons are if one is the other with a typo mended
_REASON = re.compile(r"^[^#\n]*?\breason:\s*([^}\n]+)", re.MULTILINE)

Entry = tuple[str, Accept]  # with its sweep's name


def added_accepts(base: Side, head: Side) -> tuple[Mapping[str, list[Accept]], list[str]]:
    """The entries that count, for each sweep of either side, and notes on those that do not."""
    merged, written = _entries(base), _entries(head)
    unread = _unread_reasons(base)

    def is_carried_over(accept: Accept) -> bool:
        """Into a sweep that the base lacks, or could not read."""
        return any(accept == old for _, old in merged) or any(
            _are_alike(accept.reason, reason) for reason in unread
        )

    fresh = [
        (sweep, accept)
        for sweep, accept in written
        if (sweep, accept) not in merged and (sweep in base.sweeps or not is_carried_over(accept))
    ]
    notes = []
    # Each merged entry that is gone may have turned into one of the others.
    gone = [entry for entry in merged if entry not in written]
    for is_edit in _SIGNS_OF_AN_EDIT:
        for old in list(gone):
            edits = (new for new in fresh if new[1].metric == old[1].metric and is_edit(old, new))
            if edit := next(edits, None):
                gone.remove(old)
                fresh.remove(edit)
                notes.append(
                    f"The `accept` entry “{edit[1].reason}” is an edit of a merged one, so it does "
                    "not count again. To accept more, keep the old entry and add another."
                )
    # A sweep that is deleted leaves its entries to the others.
    return {
        name: [accept for sweep, accept in fresh if sweep == name or name not in head.sweeps]
        for name in {**base.sweeps, **head.sweeps}
    }, notes


def _is_moved(old: Entry, new: Entry) -> bool:
    return old[1] == new[1]


def _has_its_reason(old: Entry, new: Entry) -> bool:
    return _are_alike(old[1].reason, new[1].reason)


def _has_its_terms(old: Entry, new: Entry) -> bool:
    """The same bound, for cases that the old entry may have matched."""
    before, after = old[1].match.axes, new[1].match.axes
    overlaps = all(set(before[axis]) & set(after[axis]) for axis in before.keys() & after.keys())
    return old[1].up_to == new[1].up_to and overlaps


_SIGNS_OF_AN_EDIT: tuple[Callable[[Entry, Entry], bool], ...] = (
    _is_moved,
    _has_its_reason,
    _has_its_terms,
)


def _entries(side: Side) -> list[Entry]:
    return [(name, accept) for name, sweep in side.sweeps.items() for accept in sweep.gate.accept]


def _unread_reasons(base: Side) -> list[str]:
    """From the text, since a sweep that is invalid may not even be YAML."""
    texts = (path.read_text(errors="replace") for path in base.unread_sweeps)
    return [reason for text in texts for reason in _REASON.findall(text)]


def _are_alike(first: str, second: str) -> bool:
    before, after = (" ".join(re.findall(r"\w+", text.lower())) for text in (first, second))
    return SequenceMatcher(None, before, after).ratio() >= SAME_WORDS
