"""Change points for the terminal."""

from itertools import groupby

from rich.text import Text

from attnbench import units
from attnbench.history.changes import Change
from attnbench.history.listing import Listed, unit_of
from attnbench.history.model import Machine
from attnbench.metrics import METRICS
from attnbench.wording import printable


def listing_text(listed: Listed) -> Text:
    """Under each machine its commits, oldest first, and under each commit what changed."""
    text = Text()
    for name, of_machine in groupby(listed, key=lambda pair: pair[0].name):
        text.append(f"{printable(name)}\n", "bold underline")
        ordered = sorted(of_machine, key=lambda pair: (pair[1].end, pair[1].kind, pair[1].base))
        for heading, group in groupby(ordered, key=lambda pair: _heading(*pair)):
            text.append(f"\n{printable(heading)}\n", "bold")
            for machine, change in group:
                text.append(_line(machine, change))
        text.append("\n")
    regressions = sum(change.is_regression for _, change in listed)
    return text.append(f"Change points: {len(listed)}. Open regressions: {regressions}.")


def _heading(machine: Machine, change: Change) -> str:
    base, end = machine.commits[change.base].commit, machine.commits[change.end].commit
    among = f"{change.suspects} commits, " if change.suspects else ""
    span = f"{among}{base.hash[:8]}..{end.hash[:8]}"
    if change.kind == "creep":
        return f"slow creep over {span}"
    title = f"{end.hash[:8]} {end.subject}".strip()
    return title if change.suspects in (0, 1) else f"{title} (somewhere in {span})"


def _line(machine: Machine, change: Change) -> Text:
    benchmark, unit = machine.tracks[change.track].benchmark, unit_of(machine, change)
    words = next(
        (each.words for each in METRICS.values() if each.unit == unit), ("better", "worse")
    )
    verdict = "changed" if change.worse is None else words[change.worse]
    before, after = (printable(units.in_unit(each, unit)) for each in (change.before, change.after))
    notes = [
        f"direction unknown for the unit {unit!r}" if change.worse is None else "",
        f"environment: {change.note}" if change.cause == "environment" else change.note,
        "" if change.confirmed else "one result so far",
        "" if change.open else "since undone",
    ]
    ratio = units.MISSING if change.ratio is None else f"{change.ratio:.3f}×"
    levels = f"{before:>8} → {after:<8}"
    name = f"{benchmark.name}: {benchmark.id}" if benchmark.case else benchmark.id
    is_gain = change.worse is False and change.cause == "code"
    return Text.assemble(
        (f"  {ratio:>7} {verdict:<11}", "red" if change.is_regression else "green" * is_gain),
        f" {levels}  {printable(name)}",
        ("".join(f"  [{printable(note)}]" for note in notes if note), "dim"),
        "\n",
    )
