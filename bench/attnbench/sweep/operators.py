"""The `op` axis. A matrix is read once for each operator that it names."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from attnbench.core.errors import UsageError
from attnbench.core.implementation import Implementation
from attnbench.core.nodes import (
    Items,
    Mistake,
    Node,
    Scalar,
    Table,
    fold,
    items_of,
    pairs_of,
)
from attnbench.core.spec import Definition, Spec
from attnbench.operators import DEFAULT_OP, OPERATORS, users_operator
from attnbench.sweep.grid import knobs_of, read_op

# From "module:Class" to what a worker read of it. Raises `UsageError`.
FindOperator = Callable[[str], Definition]


def find_none(target: str) -> Definition:
    raise UsageError(f"{target} cannot be imported here")


def included(matrix: Node) -> list[Node]:
    return _entries(_value(matrix, "include") or Items(0, []))


def of_other_layers(matrix: Node) -> dict[str, Implementation]:
    """With a `model` and no `op`, `impl` may also name the built-ins of any operator."""
    if not any(_value(each, "model") for each in (matrix, *included(matrix))) or _ops(matrix, {}):
        return {}
    return {name: one for each in OPERATORS.values() for name, one in each.implementations.items()}


def listed_operators(matrix: Node, find: FindOperator) -> dict[str, Spec]:
    found: dict[str, Spec] = {}
    for table in (matrix, *included(matrix)):
        for name, line in _ops(table, _ops(matrix, {DEFAULT_OP: 0})).items():
            try:
                found[name] = found.get(name) or OPERATORS.get(name) or users_operator(find(name))
            except UsageError as error:
                raise Mistake(line, str(error)) from None
    classes = [name.rpartition(":")[2] for name in found]
    if twice := [name for name in classes if classes.count(name) > 1]:
        raise Mistake(matrix.line, f"two operators are named {twice[0]}, and so would share ids")
    return found


class View:
    """All of a sweep, in which `op` is a knob."""

    def has_own_cases(self, matrix: Node) -> bool:
        """Or else only those of `include`."""
        return True

    def matrix(self, node: Node) -> Node:
        return node

    def pattern(self, node: Node) -> Node | None:
        """None if it cannot match a case of this view."""
        return node


def views_of(
    matrix: Node, own: Mapping[str, Implementation], listed: Collection[str], find: FindOperator
) -> list[tuple[Spec, View]]:
    """`own` are the sweep's implementations. A knob of a listed one hides the axis `op`."""
    if "op" in knobs_of(own[name] for name in listed):
        return [(OPERATORS[DEFAULT_OP], View())]
    operators, declared = listed_operators(matrix, find), {*map(fold, own), *knobs_of(own.values())}
    return [(spec, _Share.of(op, operators, declared)) for op, spec in operators.items()]


@dataclass(frozen=True)
class _Share(View):
    """One operator's share of a sweep: without the axes and the built-ins of the others."""

    op: str
    foreign_keys: Collection[str]
    foreign_implementations: Collection[str]
    listed: Collection[str]  # the operators that have a share

    @classmethod
    def of(cls, op: str, operators: Mapping[str, Spec], declared: Collection[str]) -> "View":
        """`declared` are the names of the sweep's own implementations and of their knobs."""

        def keys(spec: Spec) -> set[str]:
            return {*spec.all_axes(), *spec.aliases, *knobs_of(spec.implementations.values())}

        mine, others = operators[op], operators.values()
        names = {fold(name) for each in others for name in each.implementations}
        return cls(
            op,
            set().union(*map(keys, others)) - keys(mine) - {*declared},
            names - {*map(fold, mine.implementations), *declared},
            {*operators},
        )

    def has_own_cases(self, matrix: Node) -> bool:
        return self.op in _ops(matrix, {DEFAULT_OP: 0})

    def matrix(self, node: Node) -> Node:
        inherited = _ops(node, {DEFAULT_OP: 0})
        pairs = []
        for key, value in self._own(node).pairs:
            if fold(key.text) == "include":
                added = (each for each in _entries(value) if self.op in _ops(each, inherited))
                value = Items(value.line, [self._own(each) for each in added])
            elif fold(key.text) == "exclude":
                dropped = (self.pattern(each) for each in _entries(value))
                value = Items(value.line, [each for each in dropped if each])
            pairs.append((key, value))
        return Table(node.line, pairs)

    def pattern(self, node: Node) -> Node | None:
        if self.op == DEFAULT_OP and _ops(node, {}).keys() - {*self.listed}:
            return node  # it can only mean a model's other layers
        own = self._own(node)
        is_mine = self.op in _ops(node, {self.op: 0}) and len(own.pairs) == len(pairs_of(node))
        return own if is_mine else None

    def _own(self, node: Node) -> Table:
        pairs = []
        for key, value in pairs_of(node):
            if fold(key.text) == "op":
                value = Scalar(value.line, self.op)
            elif fold(key.text) == "impl" and (listed := items_of(value)):
                if not (kept := [each for each in listed if not self._is_foreign(each)]):
                    continue
                value = value if kept == listed else Items(value.line, kept)
            if fold(key.text) not in self.foreign_keys:
                pairs.append((key, value))
        return Table(node.line, pairs)

    def _is_foreign(self, impl: Node) -> bool:
        return isinstance(impl, Scalar) and fold(impl.text) in self.foreign_implementations


def _ops(table: Node, otherwise: Mapping[str, int]) -> Mapping[str, int]:
    """Each with its line."""
    given = _value(table, "op")
    return (
        {read_op(each): each.line for each in items_of(given)} or otherwise if given else otherwise
    )


def _value(table: Node, name: str) -> Node | None:
    return next((value for key, value in pairs_of(table) if fold(key.text) == name), None)


def _entries(node: Node) -> list[Node]:
    return [] if isinstance(node, Scalar) and node.is_null else items_of(node)
