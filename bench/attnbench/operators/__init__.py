"""What can be measured. A new operator is a folder here, and a place in `OPERATORS`."""

from collections.abc import Mapping

from attnbench.core.case import Case
from attnbench.core.implementation import Implementation
from attnbench.core.spec import Definition, Spec
from attnbench.operators.gated_delta.spec import GatedDelta
from attnbench.operators.indexer.spec import Indexer
from attnbench.operators.model_axis import KIND as KIND
from attnbench.operators.plain.users import UsersSpec
from attnbench.operators.softmax.spec import Softmax

OPERATORS: Mapping[str, Spec] = {
    each.case_type.op: each for each in (Softmax(), GatedDelta(), Indexer())
}
DEFAULT_OP = "softmax"
DEFAULT_OPERATOR = OPERATORS[DEFAULT_OP]
_ANY_USERS = UsersSpec()


def users_operator(definition: Definition) -> Spec:
    return UsersSpec(definition)


def operator_named(op: str) -> Spec:
    """A user's is named module:Class. Raises ValueError for one that a later release added."""
    if ":" not in op and op not in OPERATORS:
        raise ValueError(f"the operator {op!r} needs a newer attnbench")
    return OPERATORS.get(op, _ANY_USERS)


def operator_of(case: Case) -> Spec:
    return operator_named(case.op)


def built_in(case: Case) -> Implementation | None:
    """The entry that has the name of the case's `impl`."""
    return operator_of(case).implementations.get(case.impl)
