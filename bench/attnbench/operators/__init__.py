"""What can be measured. A new operator is a folder here, and a place in `OPERATORS`."""

from collections.abc import Mapping

from attnbench.core.case import Case
from attnbench.core.implementation import Implementation
from attnbench.core.operator import Operator
from attnbench.operators.softmax.spec import Softmax

OPERATORS: Mapping[str, Operator] = {each.case_type.op: each for each in (Softmax(),)}
DEFAULT_OPERATOR = OPERATORS["softmax"]


def operator_of(case: Case) -> Operator:
    return OPERATORS[case.op]


def built_in(case: Case) -> Implementation | None:
    """The entry that has the name of the case's `impl`."""
    return operator_of(case).implementations.get(case.impl)
