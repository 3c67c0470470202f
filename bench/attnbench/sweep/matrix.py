"""From a sweep's `matrix` to its cases: the product of the axes, less `exclude`, plus `include`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice, product
from math import prod
from typing import NamedTuple

from attnbench.core import values
from attnbench.core.axis import Value
from attnbench.core.case import Case, Device
from attnbench.core.feature import Objection
from attnbench.core.implementation import Implementation
from attnbench.core.nodes import Mistake, Node, Scalar, fold, is_null, items_of, named_pairs
from attnbench.core.spec import Spec
from attnbench.core.steps import Share
from attnbench.operators import OPERATORS, operator_of
from attnbench.sweep.case import axis_values
from attnbench.sweep.grid import Grid, Readers, impl_reader, knobs_of, read_entry, read_grid
from attnbench.sweep.models import problems_of
from attnbench.sweep.operators import View, included

MAX_CASES = 100_000
_TOO_MANY = f"more than {MAX_CASES:,} cases, before `exclude`: shorten an axis"

Implementations = Mapping[str, Implementation]


class Planned(NamedTuple):
    case: Case
    implementation: Implementation
    layers: int | None
    shares: tuple[Share, ...]


class _Candidate(NamedTuple):
    planned: Planned
    point: Mapping[str, Value]  # the values as they were given, before defaults and `tokens`
    grid: Grid
    objection: Objection | None


def listed_implementations(node: Node, implementations: Implementations) -> set[str]:
    """Read ahead of the other axes, whose meaning depends on their knobs."""
    listed: set[str] = set()
    for item in _impl_values(node):
        with suppress(Mistake):  # it is met again, in its place
            listed.add(impl_reader(implementations)(item))
    return listed


def listed_functions(node: Node) -> list[str]:
    """The values of `impl` that are module:function."""
    items = (item for item in _impl_values(node) if isinstance(item, Scalar))
    return [values.target(item) for item in items if re.search(r"\w:\w", item.text)]


def _impl_values(node: Node) -> Iterator[Node]:
    for name, _, value in named_pairs(node, {}):
        if name == "impl":
            yield from items_of(value)
        for entry in items_of(value) if name == "include" else ():
            with suppress(Mistake):  # it is met again, in its place
                yield from _impl_values(entry)


def expand_matrix(
    whole: Node, view: View, device: Device, implementations: Implementations, readers: Readers
) -> list[Planned]:
    """The cases, each once, with those that share a problem next to each other."""
    node = view.matrix(whole)
    matrix = read_grid(node, readers, other_keys=("exclude", "include"))
    entries = {
        name: [read_entry(entry, readers) for entry in items_of(value)]
        for name, _, value in named_pairs(node, {})
        if name in ("exclude", "include") and not is_null(value)
    }
    includes = entries.get("include", [])
    added = [entry.inheriting(matrix) for entry in includes]
    # A matrix that leaves a required axis to its `include` entries only lends them its values.
    only_lends = not view.has_own_cases(whole) or (included(whole) and _missing_axes(matrix))
    own = [] if only_lends else [matrix]
    if not (own or added):
        return []
    _check_grids([*own, *added], implementations)
    _check_knobs(matrix, [*own, *added], implementations)
    for entry, grid in zip(includes, added, strict=True):
        _check_knobs(entry, [grid], implementations)

    def expand(grids: list[Grid]) -> list[_Candidate]:
        every = (found for grid in grids for found in _expand(grid, device, implementations))
        # A capture or a model makes several cases of one point, which arithmetic did not count.
        if len(found := list(islice(every, MAX_CASES + 1))) > MAX_CASES:
            raise Mistake(found[-1].grid.line, _TOO_MANY)
        return found

    of_matrix, of_includes = expand(own), expand(added)
    _check_used([*own, *added], [*of_matrix, *of_includes])
    candidates = _without(of_matrix, entries.get("exclude", [])) + of_includes
    if not candidates:
        raise Mistake(entries["exclude"][0].line, "exclude leaves no case: narrow it")
    for (case, called, *_), _, grid, objection in candidates:
        if found := objection or operator_of(case).objection(case) or _keyword_clash(case, called):
            where = "" if objection else f", in {case.id}"
            line = grid.lines.get(found.axis, grid.line)
            raise Mistake(line, f"{found}{where}: change that, or exclude it")
    by_problem: dict[str, dict[str, list[Planned]]] = defaultdict(lambda: defaultdict(list))
    planned = [candidate.planned for candidate in candidates]
    for each, case in zip(planned, _told_apart([each.case for each in planned]), strict=True):
        by_problem[case.problem][case.id].append(each._replace(case=case))
    return [_merged(alike) for peers in by_problem.values() for alike in peers.values()]


def _merged(alike: Sequence[Planned]) -> Planned:
    """One case may serve several steps of a model, and several kinds of layer in one."""
    if not (shares := tuple(dict.fromkeys(share for each in alike for share in each.shares))):
        return alike[0]
    step = shares[0].step
    layers = sum(step.kinds[share.kind].layers for share in shares if share.step == step)
    return alike[0]._replace(layers=layers, shares=shares)


def _told_apart(cases: Sequence[Case]) -> Iterator[Case]:
    """Where captures of one name hold different values, their digests join their ids."""
    digests = defaultdict(set)
    for case in cases:
        if case.inputs_digest:
            digests[case.problem].add(case.inputs_digest)
    for case in cases:
        if case.inputs_digest and len(digests[case.problem]) > 1:
            marked = {"inputs": f"{case.feature('inputs')}@{case.inputs_digest}"}
            case = replace(case, features=tuple((dict(case.features) | marked).items()))
        yield case


def _missing_axes(grid: Grid) -> list[str]:
    given = {axis for name in grid.axes for axis in grid.covered(name)}
    return [name for name in ("impl", *grid.operator.required) if name not in given]


def _keyword_clash(case: Case, entry: Implementation) -> Objection | None:
    own = {*entry.kwargs, *dict(case.knobs)}
    for feature in case.active_features if own and case.features else ():
        if twice := own.intersection(feature.keywords(case)):
            return Objection(feature.name, f"{min(twice)} is set by the implementation too")
    return None


def _lack_of(axes: Sequence[str], grid: Grid) -> Mistake:
    # Axes on a command line have no line to point at.
    remedy = "that here" if grid.line else " ".join(f"{name}=VALUE" for name in axes)
    return Mistake(grid.line, f"every case needs {' and '.join(axes)}: add {remedy}")


def _check_grids(grids: Sequence[Grid], implementations: Implementations) -> None:
    """Counts by arithmetic, so that a refusal costs nothing."""
    total = 0
    for grid in grids:
        if missing := _missing_axes(grid):
            raise _lack_of(missing, grid)
        problems = prod(map(len, grid.problem_axes.values()))
        for impl in grid.axes["impl"]:
            knobs = _knob_axes(grid, implementations[str(impl)])
            total += problems * prod(map(len, knobs.values()))
        if total > MAX_CASES:
            raise Mistake(grid.line, _TOO_MANY)


def _check_used(grids: Sequence[Grid], candidates: Sequence[_Candidate]) -> None:
    """A model may have no layer for an implementation. Those that nobody named have no line."""
    used = {each.planned.case.impl for each in candidates}
    for grid in grids:
        for name in grid.axes["impl"] if grid.lines["impl"] or not used else ():
            if name not in used:
                why = f"the model has no layer for {name} to run: change `impl` or `op`"
                raise Mistake(grid.lines["impl"], why)


def _check_knobs(source: Grid, users: Sequence[Grid], implementations: Implementations) -> None:
    names = dict.fromkeys(str(impl) for grid in users for impl in grid.axes["impl"])
    declared = set(knobs_of(implementations[name] for name in names))
    for knob in sorted(source.knobs, key=source.lines.__getitem__):
        if knob not in declared:
            message = f"{knob} is no knob of {' or '.join(names)}: remove it, or list it in `knobs`"
            raise Mistake(source.lines[knob], message)


def _knob_axes(grid: Grid, implementation: Implementation) -> dict[str, tuple[Value, ...]]:
    """Keyed as the function spells its arguments."""
    return {knob: grid.axes[fold(knob)] for knob in implementation.knobs if fold(knob) in grid.axes}


def _expand(grid: Grid, device: Device, implementations: Implementations) -> Iterator[_Candidate]:
    @cache
    def variants(operator: Spec) -> list[tuple[str, Implementation, dict[str, Value]]]:
        names = map(str, grid.axes["impl"])
        entries = ((name, _entry(name, operator, grid, implementations)) for name in names)
        return [
            (name, entry, knobs)
            for name, entry in entries
            if entry
            for knobs in _points(_knob_axes(grid, entry))
        ]

    names_op = "op" in grid.axes.keys() - grid.knobs
    for given in _points(grid.problem_axes):
        for problem in problems_of(grid.operator, given, device, names_op=names_op):
            operator, point, objection, layers, shares = problem
            if missing := [name for name in operator.required if name not in point]:
                raise _lack_of(missing, grid)
            for impl, entry, knobs in variants(operator):
                case = operator.make_case(point, device, impl, knobs)
                yield _Candidate(Planned(case, entry, layers, shares), given, grid, objection)


def _entry(name: str, operator: Spec, grid: Grid, known: Implementations) -> Implementation | None:
    """A built-in runs the operators that have its name, and a user's the sweep's own operator."""
    if any(known[name] is each.implementations.get(name) for each in OPERATORS.values()):
        return operator.implementations.get(name)
    return known[name] if operator is grid.operator else None


def _points(axes: Mapping[str, tuple[Value, ...]]) -> Iterator[dict[str, Value]]:
    return (dict(zip(axes, chosen, strict=True)) for chosen in product(*axes.values()))


def _without(candidates: list[_Candidate], excludes: Sequence[Grid]) -> list[_Candidate]:
    named = {axis for entry in excludes for axis in entry.axes}
    having: dict[tuple[str, Value], set[int]] = defaultdict(set)
    for number, (planned, point, *_) in enumerate(candidates if excludes else ()):
        resolved = axis_values(planned.case)
        for axis in named:
            having[axis, resolved.get(axis, point.get(axis))].add(number)
            if axis in point:
                having[axis, point[axis]].add(number)
    dropped: set[int] = set()
    for entry in excludes:
        by_axis = {
            axis: set().union(*(having[axis, value] for value in listed))
            for axis, listed in entry.axes.items()
        }
        if not (matched := set.intersection(*by_axis.values())):
            culprit = next((f"that {axis}" for axis in by_axis if not by_axis[axis]), "all of that")
            why = f"before `include`, no case has {culprit}"
            raise Mistake(entry.line, f"this exclude matches nothing ({why}): mend or remove it")
        dropped |= matched
    return [found for number, found in enumerate(candidates) if number not in dropped]
