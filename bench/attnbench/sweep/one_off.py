"""A sweep with no file: axes from the command line, or from Python."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from attnbench.core import values
from attnbench.core.case import Device
from attnbench.core.document import read_document
from attnbench.core.errors import UsageError
from attnbench.core.implementation import REFERENCE
from attnbench.core.nodes import Items, Mistake, Node, Scalar, Table, fold
from attnbench.core.spec import Spec
from attnbench.operators import DEFAULT_OPERATOR, OPERATORS
from attnbench.sweep.load import make_sweep, own_implementations
from attnbench.sweep.model import ONE_OFF, Axes, Sweep
from attnbench.sweep.operators import FindOperator, find_none, of_other_layers, views_of
from attnbench.sweep.sections import MeasureSection, SweepFile
from attnbench.text.wording import printable

TIMEOUT = 300.0  # nobody has tried these cases, and a peer may compile for a minute

_AT_THE_TOP = ("device", "baseline", "implementations")
_read_layout = values.choice("layout", {"bhsd": "bhsd", "bshd": "bshd"})


def one_off_sweep(axes: Axes, *, has_gpu: bool, find: FindOperator = find_none) -> Sweep:
    """Raises `UsageError`, with the argument at fault."""
    arguments = tuple(f"{key}={_spelled(value)}" for key, value in axes)
    try:
        return replace(_sweep(_nodes(axes), has_gpu, find), arguments=arguments)
    except Mistake as mistake:
        # A node's line is the number of its argument.
        if not mistake.line:
            raise UsageError(str(mistake)) from None
        why = str(mistake).removeprefix(f"{axes[mistake.line - 1][0]}: ")
        raise UsageError(f"{printable(arguments[mistake.line - 1])}: {why}") from None


def _sweep(given: dict[str, tuple[Scalar, Node]], has_gpu: bool, find: FindOperator) -> Sweep:
    top = [given.pop(name) for name in _AT_THE_TOP if name in given]
    layout, timeout = (given.pop(name, None) for name in ("layout", "timeout"))
    matrix = Table(0, list(given.values()))
    file = SweepFile.model_validate(Table(0, [*top, (Scalar(0, "matrix"), matrix)]))
    device = file.device
    if device == "any" or "device" not in file.model_fields_set:
        device = "cuda" if has_gpu else "cpu"
    if is_open := "impl" not in given:
        own = own_implementations(file)
        operators = [each for each, _ in views_of(matrix, own, own, find)]
        operators += OPERATORS.values() if of_other_layers(matrix) else []
        names = list(dict.fromkeys([*file.implementations, *_installed(operators, device)]))
        matrix.pairs.append((Scalar(0, "impl"), _node(names, 0)))
    measure = MeasureSection.model_construct(
        timeout=values.duration(timeout[1]) if timeout else TIMEOUT
    )
    sweep = make_sweep(Path(ONE_OFF), file.model_copy(update={"measure": measure}), device, find)
    return replace(_laid_out(sweep, layout[1]) if layout else sweep, takes_all_comers=is_open)


def _installed(operators: Iterable[Spec], device: Device) -> Iterable[str]:
    for operator, name in ((each, name) for each in operators for name in each.implementations):
        entry = operator.implementations[name]
        is_interpreted = device == "cpu" and entry.algorithm in ("flash", "flash-v1")
        library = entry.library.module.partition(".")[0] if entry.library else None
        is_naive_again = entry == REFERENCE and "naive" in operator.implementations
        if not (is_interpreted or is_naive_again) and (library is None or find_spec(library)):
            yield name


def _laid_out(sweep: Sweep, node: Node) -> Sweep:
    layout = _read_layout(node)
    own = {
        name: replace(entry, layout=layout)  # type: ignore[arg-type]
        for name, entry in sweep.implementations.items()
    }
    if not own:
        raise Mistake(node.line, "it is the layout of your own functions, and impl names none")
    jobs = (
        replace(job, implementation=own.get(job.case.impl, job.implementation))
        for job in sweep.jobs
    )
    return replace(sweep, implementations=own, jobs=tuple(jobs))


def _nodes(axes: Axes) -> dict[str, tuple[Scalar, Node]]:
    given: dict[str, tuple[Scalar, Node]] = {}
    for line, (key, value) in enumerate(axes, start=1):
        name = DEFAULT_OPERATOR.aliases.get(fold(key), fold(key))
        if name in given:
            raise Mistake(line, f"{name} is given twice: list its values as {key}=A,B")
        node = _typed(value, line) if isinstance(value, str) else _node(value, line)
        given[name] = Scalar(line, key), node
    return given


def _typed(text: str, line: int) -> Node:
    """A value, values with commas between them, or YAML in brackets."""
    if text.lstrip().startswith(("[", "{")):
        # Each line of YAML becomes this argument's.
        return read_document(os.fsencode("\n" * (line - 1) + " ".join(text.splitlines())))
    items: list[Node] = [
        Scalar(line, part.strip(), glued=number > 0 and not part.startswith(" "))
        for number, part in enumerate(text.removesuffix(",").split(","))
    ]
    return items[0] if len(items) == 1 else Items(line, items)


def _node(value: object, line: int) -> Node:
    if isinstance(value, Mapping):
        pairs = [(Scalar(line, str(key)), _node(each, line)) for key, each in value.items()]
        return Table(line, pairs)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return Items(line, [_node(each, line) for each in value])
    return Scalar(line, _spelled(value), quoted=isinstance(value, str | os.PathLike))


def _spelled(value: object, *, is_nested: bool = False) -> str:
    """As the command line takes it."""
    if isinstance(value, Mapping):
        pairs = (f"{key}: {_spelled(each, is_nested=True)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return f"[{', '.join(_spelled(each, is_nested=True) for each in value)}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    needs_quotes = is_nested and isinstance(value, str | os.PathLike)
    return json.dumps(str(value), ensure_ascii=False) if needs_quotes else str(value)
