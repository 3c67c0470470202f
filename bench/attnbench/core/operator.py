"""`attnbench.Operator`: what a kernel computes, said in plain torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

Inputs = dict[str, Any]


class Part(NamedTuple):
    """A smaller problem whose answer is part of the whole one's, such as a few of its heads."""

    inputs: Inputs
    # From the name of an output or an input, and a tensor of its shape, to this part's share.
    cut: Callable[[str, Tensor], Tensor] = lambda name, whole: whole


class Operator(ABC):
    """Subclass it, and name the class as a sweep's `op`. Only `inputs` and `reference` are needed.

    `case` has each axis as an attribute, and `dtype`, `torch_dtype`, `device` and `pass_`.
    """

    axes: Mapping[str, Any] = {}  # with their defaults
    outputs: Sequence[str] = ()  # names for messages, if the reference returns several tensors
    in_place: Sequence[str] = ()  # the inputs that a call changes, which are checked like outputs
    # Hard inputs on which a few roundings decide the error, so that it comes in bursts.
    ill_conditioned: Sequence[str] = ()

    @abstractmethod
    def inputs(self, case: Any) -> Inputs:
        """The arguments by name. torch's generator is seeded, and the case's device is the default.

        It runs before every timed call. Tensors that require a gradient have it checked.
        """

    @abstractmethod
    def reference(self, *arguments: Any, **inputs: Any) -> Any:
        """A tensor or a tuple of them. It runs in float64, and as given to set the tolerance."""

    def flops(self, case: Any) -> int:
        """Of the case's pass. Without it, no rate of FLOPs is shown."""
        return 0

    def least_bytes(self, case: Any) -> int | None:
        """That the case's pass must move. By default, its inputs and outputs, once each."""
        return None

    def hard_inputs(self, case: Any) -> Mapping[str, Callable[[Inputs], None]]:
        """More kinds of input to check. Each function edits a fresh result of `inputs`.

        A name completes the phrase "on inputs with".
        """
        return {}

    def dimensions(self, case: Any, name: str) -> Sequence[str]:
        """Words such as "row" for those of an output or an input, to say where a mistake lies."""
        return ()

    def parts(self, case: Any, inputs: Inputs, every_value: bool) -> Iterable[Part]:
        """For a problem that is too large or too slow for the reference to take at once.

        With `every_value` the parts should cover the whole answer. Otherwise a sample will do.
        """
        return [Part(inputs)]
