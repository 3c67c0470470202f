"""A place in memory for a case's inputs, which gets new values for each call."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from attnbench.core.feature import Probe
from attnbench.core.implementation import Call
from attnbench.core.results import CaseFailed, Mismatch
from attnbench.core.ruler import Arguments, Tensors, have_same_bits, tensors_of
from attnbench.measure.worker.memory import poisoned
from attnbench.measure.worker.seal import lifted
from attnbench.measure.worker.timers import synchronise
from attnbench.measure.worker.workload import Prepared, Workload

SAME_GRADIENT = 0.01  # atomics add in any order
INTEGERS = (torch.int32, torch.int64)


class Slot:
    def __init__(self, workload: Workload, beside: "Slot | None" = None) -> None:
        """Kernels remember what they made of the lengths, since a model's layers all get the same
        tensor of them. So slots share their integer inputs, which are written only if they change.
        """
        self._workload = workload
        others = tensors_of(beside.held) if beside else {}
        self.held: Arguments = {name: x for name, x in others.items() if x.dtype in INTEGERS}
        self.prepared: Prepared | None = None
        self.returned: Any = None  # or every slot would get the same memory for its output

    def tensors(self) -> list[Tensor]:
        """Flat, in the order of their memory, which has no gaps."""
        return [x.as_strided([x.numel()], [1]) for x in tensors_of(self.held).values() if x.numel()]

    def renew(self, seed: int, *, prepares: bool = True) -> Call:
        """The call on new values at the old addresses."""
        self._fill(self._workload.draw(seed, self._workload.ruler.timed_probe))
        return self._bind(prepares=prepares)

    def examine(self, seed: int, probe: Probe | None) -> Tensors:
        """A call into memory that holds NaN, which must leave its inputs as they were."""
        pristine = self._workload.draw(seed, probe)
        self._fill(pristine)
        call = self._bind(prepares=True)
        with poisoned(self._workload.case.device):
            results = self._workload.results(lifted(call))
        synchronise(self._workload.case.device)
        for name, tensor in tensors_of(self.held).items():
            may_change = name in self._workload.ruler.in_place
            if not (may_change or have_same_bits(tensor, pristine[name])):
                hint = ", which is not in `in_place`" if self._workload.job.definition else ""
                raise CaseFailed(
                    "wrong", f"it changed its input {name}{hint}", Mismatch(tensor=name)
                )
        return results

    def follows_its_inputs(self, seed: int) -> bool:
        """Whether what `prepare` returns reads the tensors that it was given, and no copies."""
        workload = self._workload
        with suppress(Exception):  # it may well refuse zeros
            expected = _copies(workload.results(lifted(self.renew(seed))))
            self._fill(workload.draw(seed + 1, workload.ruler.timed_probe))
            for tensor in tensors_of(self.held).values():
                if tensor.is_floating_point():
                    tensor.zero_()
            lifted(self._bind(prepares=True))
            found = _copies(workload.results(lifted(self.renew(seed, prepares=False))))
            return self._agree(found, expected)
        return False

    def can_be_looped(self, seed: int) -> bool:
        """A backward pass may use up what its forward pass saved."""
        call = self.renew(seed)
        expected = _copies(self._workload.results(lifted(call)))
        with suppress(Exception):
            return self._agree(self._workload.results(lifted(call)), expected)
        return False

    def _agree(self, found: Tensors, expected: Tensors) -> bool:
        return all(
            have_same_bits(found[name], each)
            or (name in self._workload.gradients and _is_close(found[name], each))
            for name, each in expected.items()
        )

    def _fill(self, values: Arguments) -> None:
        for name, value in values.items():
            if isinstance(value, Tensor):
                held = self.held.get(name)
                if held is None or (held.shape, held.dtype) != (value.shape, value.dtype):
                    held = torch.empty_like(value, memory_format=self._workload.ruler.memory_format)
                elif value.dtype in INTEGERS and torch.equal(held, value):
                    continue
                value = held.copy_(value)
            self.held[name] = value

    def _bind(self, *, prepares: bool) -> Call:
        self.returned = None
        if prepares or not self.prepared:
            self.prepared = None
            self.prepared = self._workload.prepare(self.held)
        return self._workload.bind(self.prepared)


def _copies(results: Tensors) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in results.items()}


def _is_close(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).float().norm() <= SAME_GRADIENT * expected.float().norm())
