"""Phrases that messages and reports share."""

from collections.abc import Sequence


def percent(share: float) -> str:
    return f"{share * 100:.3g}%" if share < 9.995 else f"{share * 100:,.0f}%"


def change(ratio: float) -> str:
    return f"{ratio - 1:+.1%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    others = f" and {len(names) - most} more" if names[most:] else ""
    return ", ".join(names[:most]) + others


def told_apart(descriptions: Sequence[Sequence[str]]) -> tuple[list[str], list[list[str]]]:
    """The words that all of them share, and the rest of each."""
    shared = [word for word in descriptions[0] if all(word in each for each in descriptions)]
    return shared, [[word for word in each if word not in shared] for each in descriptions]


def printable(text: str) -> str:
    """One line, with nothing left in it that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))
