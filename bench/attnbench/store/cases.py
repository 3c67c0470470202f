"""A stored case, made again from its operator and its axes."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from attnbench.core.case import Case
from attnbench.operators import operator_named

_OLD_ID = re.compile(
    r"(?P<impl>.+?)/(?P<pass>forward|backward|both)/(?P<dtype>bf16|fp16|fp32|fp8)"
    r"/B(?P<batch>\d+)-H(?P<heads>\d+)-N(?P<seq_len>\d+)-d(?P<head_dim>\d+)"
    r"(/kv_heads=(?P<kv_heads>\d+))?(/kv_len=(?P<kv_len>\d+))?"
    r"(?P<causal>/causal(?=/|$))?(/window=(?P<window>\d+))?"
)
_adapter = cache(TypeAdapter)


def read_case(case_id: str, op: str, fields: Mapping[str, Any]) -> Case:
    """`fields` are the case's, with `pass` as a sweep spells it. Raises ValueError."""
    case_type: Any = operator_named(op).case_type
    case: Case = _adapter(case_type).validate_python(
        {"pass_": fields.get("pass"), **fields, "op": op}
    )
    if case.id != case_id:
        raise ValueError(f"{case_id!r} is not a case's id: its axes give {case.id!r}")
    return case


def axes_in_old_id(case_id: str) -> dict[str, Any]:
    """Older records are all of softmax, and have their axes nowhere else."""
    if not (found := _OLD_ID.match(case_id)):
        raise ValueError(f"{case_id!r} is not a case's id")
    return found.groupdict() | {
        "kv_heads": found["kv_heads"] or found["heads"],
        "kv_len": found["kv_len"] or found["seq_len"],
        "causal": bool(found["causal"]),
    }
