"""A place in memory for a case's inputs, which gets new values for each call."""

import sys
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
from attnbench.measure.worker.workload import UPSTREAM, Prepared, Workload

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

    def renew(self, seed: int, *, prepares: bool = True, is_watched: bool = False) -> Call:
        """The call on new values at the old addresses. A watch lasts until the seal is lifted."""
        watch = self._workload.early_start.watch if is_watched else lambda: None
        self.returned = None  # now, since it may have a finaliser
        watch()
        values = self._workload.draw(seed, self._workload.ruler.timed_probe)
        # An untimed forward pass must not find the gradients that the timed pass will get.
        upstream = [name for name in values if name.startswith(UPSTREAM)]
        late = {name: values.pop(name) for name in upstream if self._has_room(name, values[name])}
        self._fill(values)
        sys.setprofile(None)
        call = self._bind(prepares=prepares)
        watch()
        self._fill(late)
        return call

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
                if not self._has_room(name, value):
                    layout = self._workload.ruler.memory_format
                    self.held[name] = torch.empty_like(value, memory_format=layout)
                elif value.dtype in INTEGERS and torch.equal(self.held[name], value):
                    continue
                value = self.held[name].copy_(value)
            self.held[name] = value

    def _has_room(self, name: str, value: Tensor) -> bool:
        held = self.held.get(name)
        return held is not None and (held.shape, held.dtype) == (value.shape, value.dtype)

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
