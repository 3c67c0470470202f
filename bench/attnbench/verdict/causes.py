"""What differs between two measurements of a case, and so may explain a change in its time."""

from collections.abc import Callable, Iterator
from typing import Any

from attnbench.core.results import Kernel, Measurement
from attnbench.text import units
from attnbench.text.wording import printable

# A kernel's time is named if it moved by this share of itself, and by this share of the call.
OF_ITSELF, OF_THE_CALL = 0.02, 0.005
MOST_KERNELS = 8

_FACTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "launches": ("launches", str),
    "registers": ("registers", str),
    "spills": ("spills", str),
    "shared_bytes": ("shared memory", "{:,} B".format),
    "autotuned": ("autotuned", "({})".format),
}


def find_causes(before: Measurement | None, after: Measurement | None) -> list[str]:
    """A line for each difference. The kernel that added the most time comes first."""
    if not (before and after and before.status == after.status == "ok"):
        return []
    lines = [
        f"{label} {old} to {new}"
        for label, old, new in (
            ("back end", before.backend, after.backend),
            ("library", before.library, after.library),
            ("tiles", _tiles(before), _tiles(after)),
        )
        if old and new and old != new
    ]
    if before.timer == after.timer:  # or one of them may see only Triton's kernels
        ranked = sorted(_kernel_changes(before, after), key=lambda change: -change[0])
        lines += [line for _, line in ranked[:MOST_KERNELS]]
        if len(ranked) > MOST_KERNELS:
            lines.append(f"and {len(ranked) - MOST_KERNELS} more kernels")
    return list(map(printable, lines))


def _kernel_changes(before: Measurement, after: Measurement) -> Iterator[tuple[float, str]]:
    """Each with the seconds that it added to a call."""
    old, new = ({kernel.name: kernel for kernel in side.kernels} for side in (before, after))
    call_seconds = sum(kernel.seconds or 0 for kernel in before.kernels)
    for name in new | old:
        if name not in old:
            yield new[name].seconds or 0, f"kernel added{_cost(new[name])}: {name}"
        elif name not in new:
            yield -(old[name].seconds or 0), f"kernel removed{_cost(old[name])}: {name}"
        elif change := _change(old[name], new[name], call_seconds):
            yield change


def _change(old: Kernel, new: Kernel, call_seconds: float) -> tuple[float, str] | None:
    facts = [
        f"{label} {show(was)} to {show(now)}"
        for field, (label, show) in _FACTS.items()
        for was, now in [(getattr(old, field), getattr(new, field))]
        if None not in (was, now) and was != now
    ]
    added, word = 0.0, "changed"
    if old.seconds is not None and new.seconds is not None:
        added = new.seconds - old.seconds
        if abs(added) > max(OF_ITSELF * old.seconds, OF_THE_CALL * call_seconds):
            word = "slower" if added > 0 else "faster"
            facts.insert(0, f"{units.seconds(old.seconds)} to {units.seconds(new.seconds)}")
    return (added, f"kernel {word} ({', '.join(facts)}): {new.name}") if facts else None


def _cost(kernel: Kernel) -> str:
    facts = [units.seconds(kernel.seconds)] if kernel.seconds else []
    facts += [f"spills {kernel.spills}"] if kernel.spills else []
    return f" ({', '.join(facts)})" if facts else ""


def _tiles(measurement: Measurement) -> str:
    return ", ".join(f"{tile.block_m}×{tile.block_n}" for tile in measurement.tiles)
