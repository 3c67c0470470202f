"""A case with `top_k` as most sparse kernels take it: one pool of keys, and rows of that pool."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from attnbench.core.lengths import each_request
from attnbench.operators.softmax.case import Case

if TYPE_CHECKING:
    from torch import Tensor


def rows_in_pool(case: Case, given: Mapping[str, Any]) -> Tensor:
    """(tokens, top_k): where each chosen key lies in `k.flatten(0, -3)`, or -1."""
    import torch

    indices: Tensor = given["indices"].flatten(0, -2)
    queries, keys = map(indices.new_tensor, each_request(case.runs))
    request = torch.repeat_interleave(queries)[:, None]
    if size := case.feature("page_size"):
        rows: Tensor = given["page_table"][request, indices // size] * size + indices % size
    else:
        rows = (keys.cumsum(0) - keys).int()[request] + indices
    return rows.where(indices >= 0, -1)
