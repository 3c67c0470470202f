"""Between a case's packed values and the tensors that the function under test takes and gives."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from attnbench.core.mismatch import Places
from attnbench.core.ruler import Arguments
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.inputs import Inputs
from attnbench.operators.softmax.parts import Part


@dataclass(frozen=True)
class Layout:
    case: Case
    dense: Literal["bhsd", "bshd"]  # of a batch that no feature packs
    unused_slots: float = math.nan  # in a paged cache

    @property
    def is_packed(self) -> bool:
        return any(feature.packs_requests for feature in self.case.active_features)

    def arguments(self, inputs: Inputs) -> Arguments:
        tensors = {"q": inputs.q, "k": inputs.k, "v": inputs.v}
        arguments = {name: self.arrange(each) for name, each in tensors.items() if each is not None}
        arguments |= inputs.extras
        for feature in inputs.features:
            feature.place(arguments, inputs, self)
        return arguments

    def arrange(self, packed: Tensor) -> Tensor:
        if self.is_packed:
            return packed
        batched: Tensor = packed.unflatten(0, (self.case.batch, -1))
        return batched if self.dense == "bshd" else batched.transpose(1, 2)

    def places(self, part: Part, values: Tensor, *, by_key: bool) -> Places:
        """Where the part's values lie in the function's tensor: one of keys, or one of queries."""
        request, head, row, key = part.indices
        first, length = part.place.query, part.run.queries
        if by_key:
            head = head[:, :1] * self.case.kv_heads // self.case.heads
            row, first, length = key.mT, part.place.key, part.run.keys
        column = {"column": torch.arange(values.shape[-1], device=values.device)}
        if self.is_packed:
            token = first + (request - part.place.request) * length + row
            return {"token": token, "head": head, **column}
        if self.dense == "bshd":
            return {"batch": request, "row": row, "head": head, **column}
        return {"batch": request, "head": head, "row": row, **column}

    def pack(self, arranged: Tensor) -> Tensor:
        if self.is_packed:
            return arranged
        return (arranged if self.dense == "bshd" else arranged.transpose(1, 2)).flatten(0, 1)
