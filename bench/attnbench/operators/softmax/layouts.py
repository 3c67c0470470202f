"""Between a case's packed values and the tensors that the function under test takes and gives."""

import math
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from attnbench.core.ruler import Arguments
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.inputs import Inputs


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

    def pack(self, arranged: Tensor) -> Tensor:
        if self.is_packed:
            return arranged
        return (arranged if self.dense == "bshd" else arranged.transpose(1, 2)).flatten(0, 1)
