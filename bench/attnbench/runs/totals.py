"""The end of a run on a model: what each kind of layer costs, and what to run it with."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from attnbench.runs.summary import totals_of
from attnbench.store.baselines import Comparison
from attnbench.text import units
from attnbench.text.blocks import Block, Line
from attnbench.verdict.peers import Entry
from attnbench.verdict.totals import Part, Total

_HEADINGS = ("", "layers", "time", "share", "cache", "torch alone", "fastest", "in torch")
_FIGURES = range(1, 6)


def blocks_of(rows: Sequence[Comparison]) -> Iterator[Block]:
    failed = defaultdict(list)
    for result in (row.result for row in rows if row.result.status not in ("ok", "skipped")):
        for share in result.shares:
            failed[result.sweep, share.step].append(result.case.contender)
    return (_block(total, failed[total.sweep, total.step]) for total in totals_of(rows))


def _block(total: Total, failed: Sequence[str]) -> Block:
    step = total.step
    whole = [
        *("one step", "", units.seconds(total.seconds), "", units.size(total.cache_bytes)),
        units.seconds(total.torch_seconds),
    ]
    if total.seconds and total.torch_seconds:
        whole += [f"{total.torch_seconds / total.seconds:.2f}× torch's speed"]
    lines = [
        Line(_HEADINGS, "dim"),
        *(Line(_cells(part, total.seconds), indent=1) for part in total.parts),
        Line([*whole, ""][:7], "bold", indent=1),
    ]
    return Block(
        lines, _FIGURES, f"Attention in {step.model}: {step.workload}", [*_notes(total, failed)]
    )


def _cells(part: Part, whole: float | None) -> list[str]:
    return [
        part.kind.name,
        str(part.kind.layers),
        units.seconds(part.seconds),
        f"{part.seconds / whole:.0%}" if part.seconds and whole else units.MISSING,
        units.size(part.kind.cache_bytes),
        units.seconds(part.torch_seconds),
        _name(part.fastest),
        _name(part.in_torch),
    ]


def _name(entry: Entry | None) -> str:
    if entry is None:
        return units.MISSING
    return ", ".join([entry.source.case.contender, *entry.source.concessions])


def _notes(total: Total, failed: Sequence[str]) -> Iterator[str]:
    if untimed := [part.kind.name for part in total.parts if not part.fastest]:
        advice = "With no `impl`, a run tries every implementation that is installed"
        yield f"No total, as nothing was timed for: {', '.join(untimed)}. {advice}."
    if failed and total.seconds:
        yield f"These failed, and might have been faster: {', '.join(dict.fromkeys(failed))}."
    if total.step.left_out:
        yield f"Left out: {'; '.join(map(str, total.step.left_out))}."


def as_json(total: Total) -> dict[str, Any]:
    def identity(entry: Entry | None, prefix: str) -> dict[str, str | None]:
        case = entry and entry.source.case
        return {f"{prefix}impl": case and case.impl, f"{prefix}id": case and case.id}

    step = total.step
    return {
        "sweep": total.sweep,
        **{name: getattr(step, name) for name in ("model", "workload", "context")},
        **{name: getattr(total, name) for name in ("seconds", "torch_seconds", "cache_bytes")},
        "parts": [
            {
                "kind": part.kind.name,
                "layers": part.kind.layers,
                "seconds": part.seconds,
                **identity(part.fastest, ""),
                "torch_seconds": part.torch_seconds,
                **identity(part.in_torch, "torch_"),
                "cache_bytes": part.kind.cache_bytes,
            }
            for part in total.parts
        ],
        "left_out": [vars(each) for each in step.left_out],
    }
