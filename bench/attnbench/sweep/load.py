"""Reads one sweep file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from attnbench.core import values
from attnbench.core.axis import Reader, Value
from attnbench.core.case import Device
from attnbench.core.document import MAX_BYTES, read_document
from attnbench.core.errors import UsageError
from attnbench.core.files import noting_files
from attnbench.core.implementation import Implementation
from attnbench.core.nodes import Mistake, Node, fold, is_null, named_pairs, text_of
from attnbench.core.spec import Spec
from attnbench.sweep.case import Pattern
from attnbench.sweep.grid import Readers, axis_readers, impl_reader, read_entry
from attnbench.sweep.matrix import expand_matrix, listed_functions, listed_implementations
from attnbench.sweep.model import DEFAULT_THRESHOLDS, UNBOUNDED, Accept, GateSettings, Job, Sweep
from attnbench.sweep.operators import FindOperator, find_none, of_other_layers, views_of
from attnbench.sweep.sections import AcceptSection, ImplementationSection, SweepFile


def load_sweep(
    path: Path, *, has_gpu: bool | Callable[[], bool], find: FindOperator = find_none
) -> Sweep:
    """Raises `UsageError`, with the file and the line.

    `has_gpu` only settles `device: any`. Asking the driver can take a second, so it may be lazy.
    """
    with document_of(path) as document:
        file = SweepFile.model_validate(document)
        if file.device != "any":
            return make_sweep(path, file, file.device, find)
        on_gpu = has_gpu() if callable(has_gpu) else has_gpu
        return make_sweep(path, file, "cuda" if on_gpu else "cpu", find)


@contextmanager
def document_of(path: Path) -> Iterator[Node]:
    """A `Mistake` in the file, or in the block, becomes a `UsageError` that names the place."""
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    try:
        yield read_document(data)
    except Mistake as mistake:
        raise UsageError(f"{path}:{mistake.line}: {mistake}") from None


def own_implementations(file: SweepFile) -> dict[str, Implementation]:
    named = {name: _implementation(section) for name, section in file.implementations.items()}
    return named | {target: Implementation(call=target) for target in listed_functions(file.matrix)}


def make_sweep(path: Path, file: SweepFile, device: Device, find: FindOperator) -> Sweep:
    own = own_implementations(file)
    views = views_of(file.matrix, own, listed_implementations(file.matrix, own), find)
    name, timeout = path.stem, file.measure.timeout
    jobs: list[Job] = []
    accepts: list[Accept] = []
    with noting_files() as files:
        for operator, view in views:
            _check_names(file, operator)
            entries = {**of_other_layers(file.matrix), **operator.implementations, **own}
            listed = listed_implementations(file.matrix, entries)
            readers = axis_readers(operator, entries, listed, path.parent)
            job = partial(Job, sweep=name, timeout=timeout, definition=operator.definition)
            planned = expand_matrix(file.matrix, view, device, entries, readers)
            jobs += [job(**each._asdict()) for each in planned]
            accepts += [
                _accept(section, match, readers)
                for section in file.gate.accept
                if (match := view.pattern(section.match))
            ]
    gate = GateSettings(
        enabled=file.gate.enabled,
        threshold=file.gate.threshold or DEFAULT_THRESHOLDS[device],
        accept=tuple(each for at, each in enumerate(accepts) if each not in accepts[:at]),
    )
    return Sweep(
        name=name,
        path=path,
        device=device,
        implementations=own,
        jobs=tuple(jobs),
        gate=gate,
        files=tuple(dict.fromkeys(files)),
        baseline=_baseline(file.baseline, jobs),
    )


def _check_names(file: SweepFile, operator: Spec) -> None:
    for name, section in file.implementations.items():
        if fold(name) in map(fold, operator.baselines):
            raise section.mistake(f"{name} is what others are compared with: pick another name")


def _baseline(node: Node | None, jobs: Sequence[Job]) -> str | None:
    if node is None or is_null(node):
        return None
    try:
        return impl_reader(dict.fromkeys(job.case.impl for job in jobs))(node)
    except Mistake as mistake:
        raise Mistake(
            node.line, f"baseline must be one of the matrix's `impl`: {mistake}"
        ) from None


def _implementation(section: ImplementationSection) -> Implementation:
    if bool(section.call) == bool(section.prepare):
        raise section.mistake("an implementation needs `call` or `prepare`: give just one")
    knobs = {fold(knob): knob for knob in section.knobs}
    for knob in section.knobs:
        if knob in section.kwargs:
            raise section.mistake(f"{knob} is in both `knobs` and `kwargs`: keep one")
    given = {name: getattr(section, name) for name in section.model_fields_set}
    lists = {"supports": tuple(section.supports)} if "supports" in given else {}
    given |= lists | {"knobs": tuple(knobs.values())}
    return Implementation(**given)


def _or_a_knob(read: Reader, node: Node) -> Value:
    try:
        return read(node)
    except Mistake:
        return values.knob(node)


def _accept(section: AcceptSection, node: Node, readers: Readers) -> Accept:
    operator = readers.operator
    if section.metric == "removed":
        # What was removed may have taken its implementation and its knobs with it.
        named = {name: values.knob for name, _, _ in named_pairs(node, operator.aliases)}
        either = {name: partial(_or_a_knob, readers.by_name[name]) for name in operator.features}
        any_name = {"impl": lambda node: text_of(node, "a name").lower()}
        readers = replace(readers, by_name={**named, **readers.by_name, **either, **any_name})
    elif section.metric not in UNBOUNDED and not section.up_to:
        raise section.mistake("an accepted regression needs a bound: add `up_to: 5%`")
    match = read_entry(node, readers)
    for axis, resolved in operator.stands_for.items():
        if axis in match.axes:
            raise Mistake(match.lines[axis], f"cases do not keep {axis}: match on {resolved}")
    return Accept(
        match=Pattern(axes=match.axes),
        metric=section.metric,
        up_to=None if section.metric in UNBOUNDED else section.up_to,
        reason=section.reason,
    )
