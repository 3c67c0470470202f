"""An operator's part in a worker: a case's tensors, and the check of what is made of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnbench.core.case import Device, DType
from attnbench.core.feature import Probe
from attnbench.core.results import Errors, Seen

Arguments = dict[str, Any]
Tensors = dict[str, Tensor]
FindFunction = Callable[[str], Callable[..., Any]]

TORCH_DTYPES: dict[DType, torch.dtype] = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp8": torch.float8_e4m3fn,
}


class Ruler(ABC):
    """`inputs` are whatever `draw` gave."""

    positional: Sequence[str]  # the arguments that are passed without their names
    reference: Callable[..., Any]  # for `impl: reference`, where the operator has that
    in_place: Sequence[str] = ()  # the arguments that it changes, which follow its outputs
    memory_format = torch.contiguous_format  # so that no transpose is timed
    timed_probe: Probe | None = None
    probes: Sequence[Probe]  # checked after the timing

    @abstractmethod
    def draw(self, seed: int, probe: Probe | None = None) -> Any:
        """The same in every process."""

    @abstractmethod
    def arguments(self, inputs: Any) -> Arguments:
        """Some may be views of the inputs, so the function must get a copy."""

    def link(self, given: Arguments) -> None:  # noqa: B027
        """Adds views of other arguments, which a copy of the arguments would lose."""

    @abstractmethod
    def leaves(self, inputs: Any) -> Sequence[str]:
        """The arguments that get a gradient."""

    @abstractmethod
    def outputs(self, returned: Sequence[Any]) -> dict[str, Any]:
        """Of what the function returned, what is checked, by name.

        It must not compute on them: that would let a tensor subclass do its work untimed.
        """

    @abstractmethod
    def upstream(self, inputs: Any, outputs: Tensors) -> Tensors:
        """The gradients that flow into outputs of these forms."""

    @abstractmethod
    def count(self, device: Device) -> Seen:
        """If the operator `needs_counting`."""

    @abstractmethod
    def check(
        self, inputs: Any, results: Tensors, probe: Probe | None, every_value: bool
    ) -> Errors:
        """Raises `CaseFailed` if the outputs, or the gradients that follow them, are wrong."""

    def differ_only_where_free(self, seed: int, first: Tensors, second: Tensors) -> bool:
        """Whether two answers to a timed draw agree in all values that the check looks at."""
        return False

    @abstractmethod
    def sources(self, given: Arguments) -> Sequence[Tensor] | None:
        """The inputs whose rows the answer may repeat. None if the answer is a mere copy."""

    def must_read(self, seen: Seen | None) -> tuple[int, int]:
        """The bytes that every call reads, and those of one of their values."""
        return 0, 1


def with_changed(returned: Any, changed: Sequence[Tensor] = ()) -> list[Any]:
    """What a function returned, as a list, and then the inputs that it changed in place."""
    if returned is None and changed:
        return [*changed]
    # By the built-in types' own methods, since a subclass's could do the work now.
    kinds: list[Any] = [kind for kind in (tuple, list) if issubclass(type(returned), kind)]
    return [*(kinds[0].__iter__(returned) if kinds else [returned]), *changed] or [None]


def gradient_name(tensor: str) -> str:
    return f"d{tensor[:1].upper()}{tensor[1:]}"


def have_same_bits(one: Tensor, other: Tensor) -> bool:
    """Unlike `torch.equal`, it takes NaN for equal to itself."""
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}.get(one.element_size())
    return torch.equal(one.view(bits or one.dtype), other.view(bits or one.dtype))


def tensors_of(arguments: Arguments) -> dict[str, Tensor]:
    return {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
