"""One checked call: on new values at the old addresses, into memory that holds NaN."""

import torch
from torch import Tensor

from attnbench.core.feature import Probe
from attnbench.core.implementation import Call
from attnbench.core.results import CaseFailed, Errors
from attnbench.core.ruler import Arguments, tensors_of
from attnbench.measure.worker.memory import poisoned
from attnbench.measure.worker.workload import Workload, copy_of

_SAME_SIZE_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def examine(
    workload: Workload, held: Arguments, seed: int, probe: Probe | None, *, is_first: bool = False
) -> tuple[Call, Errors]:
    """Refills `held`, and gives the call on it. Raises `CaseFailed` if that call is wrong."""
    inputs = workload.ruler.draw(seed, probe)
    pristine = workload.arguments(inputs)
    for name, value in pristine.items():
        fits = isinstance(value, Tensor) and value.shape == held[name].shape
        held[name] = held[name].copy_(value) if fits else copy_of({name: value})[name]
    call = workload.bind(held)
    if is_first:
        call()  # so that the memory it needs lies free in torch's cache, where it can be poisoned
    with poisoned(workload.case.device):
        results = workload.results(call())
    try:
        _check_unchanged(held, pristine)
        every_value = probe.every_value if probe else not is_first
        return call, workload.ruler.check(inputs, results, probe, every_value)
    except CaseFailed as failure:
        where = f"on inputs with {probe.name}, " if probe else ""
        advice = probe.advice if probe else ""
        raise CaseFailed(
            failure.status, where + failure.reason + advice, failure.mismatch
        ) from None


def _check_unchanged(held: Arguments, pristine: Arguments) -> None:
    for name, tensor in tensors_of(held).items():
        bits = _SAME_SIZE_INTEGERS[tensor.element_size()]  # NaN equals no float
        if not torch.equal(tensor.view(bits), pristine[name].view(bits)):
            raise CaseFailed("wrong", f"it changed its input {name}")
