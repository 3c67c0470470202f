"""Signs that a right answer was not computed in the timed call."""

import gc
import os
from collections.abc import Collection

import torch
from torch import Tensor

from attnbench.core.results import CaseFailed, Mismatch, Seen
from attnbench.core.ruler import Ruler, tensors_of
from attnbench.measure.worker.seal import lifted
from attnbench.measure.worker.slot import Slot
from attnbench.measure.worker.workload import Workload
from attnbench.operators import operator_of
from attnbench.sweep.model import Job
from attnbench.text import units

SUSPICION = "is the result remembered between calls, or computed in `prepare`?"
# Dense operations a clock in the narrowest type that it has, by compute capability.
SM_OPERATIONS, LATER_SM_OPERATIONS = {8: 8192, 9: 8192}, 32768
# Two AVX-512 units in fp32, and AMX in int8.
CORE_OPERATIONS, CORE_NARROW_OPERATIONS, CORE_HERTZ = 64, 4096, 6e9
NARROWEST_BITS = 4  # that `prepare` may have packed a key or a value into


def check_recomputed(workload: Workload, slot: Slot, seed: int) -> None:
    """For a `prepare` that gets to see the values: overwrites every tensor that holds the answer.

    A call that does its work does not mind.
    """
    results = workload.results(lifted(slot.renew(seed)))
    name = next(iter(workload.gradients or results))
    assert slot.prepared
    result, sources = results[name].detach(), workload.ruler.sources(slot.prepared.arguments)
    if sources is None or not result.is_floating_point() or not (nonzero := result != 0).any():
        return
    mark, was_nan = _fingerprint(result, result.dtype), result.isnan()

    def is_whole(tensor: Tensor) -> bool:
        is_alike = tensor.numel() == result.numel()
        return is_alike and torch.allclose(
            _fingerprint(tensor, result.dtype), mark, rtol=1e-3, atol=0
        )

    # A right kernel may well keep a copy of an input, even if that is the answer.
    if any(map(is_whole, sources)):
        return
    inputs = {each.untyped_storage().data_ptr() for each in tensors_of(slot.held).values()}
    with torch.inference_mode():
        for tensor in _tensors_like(result, inputs):
            if tensor.numel() == result.numel():
                holds_it = is_whole(tensor)
            else:
                holds_it = _is_a_piece(tensor, result) and not any(
                    _is_a_piece(tensor, each) for each in sources
                )
            if holds_it:
                tensor.fill_(torch.nan)
    again = workload.results(lifted(workload.bind(slot.prepared)))[name]
    if again.isnan().logical_and_(nonzero).logical_and_(~was_nan).any():
        raise CaseFailed(
            "wrong",
            f"its {name} comes from a tensor that held it before: {SUSPICION}",
            Mismatch(tensor=name),
        )


def check_reachable(job: Job, ruler: Ruler, seen: Seen | None, seconds: float) -> None:
    """The bounds are the hardware's own, in its narrowest type, so no honest kernel meets them."""
    case = job.case
    rates = [
        (operator_of(case).flops(case, seen) / seconds, _most_operations(job), units.flop_rate)
    ]
    if case.device == "cuda" and not case.feature("timing"):  # a warm L2 is faster than memory
        card, (size, element) = torch.cuda.get_device_properties(), ruler.must_read(seen)
        bandwidth = 2 * card.memory_clock_rate * 1e3 * card.memory_bus_width / 8
        most = bandwidth * element * 8 / NARROWEST_BITS
        rates.append((size / seconds, most, units.bandwidth))
    for rate, most, show in rates:
        if 0 < most < rate:
            beyond = f"{units.seconds(seconds)} would be {show(rate)}, beyond this hardware"
            why = f"{beyond} ({show(most)} at the very most): {SUSPICION}"
            raise CaseFailed("wrong", why, Mismatch(tensor="output"))


def _most_operations(job: Job) -> float:
    if job.case.device == "cpu":
        is_wide = job.case.dtype == "fp32" and job.implementation.tolerance <= 1
        a_clock = CORE_OPERATIONS if is_wide else CORE_NARROW_OPERATIONS
        return len(os.sched_getaffinity(0)) * a_clock * CORE_HERTZ
    card = torch.cuda.get_device_properties()
    a_clock = SM_OPERATIONS.get(card.major, LATER_SM_OPERATIONS)
    return float(card.multi_processor_count * a_clock * card.clock_rate * 1e3)


def _tensors_like(result: Tensor, spared: Collection[int]) -> list[Tensor]:
    """Among those made since the case was loaded: older objects are frozen."""
    return [
        each
        for each in gc.get_objects()
        if type(each) is Tensor
        and (each.device, each.layout, each.is_nested) == (result.device, torch.strided, False)
        and each.is_floating_point()
        and each.element_size() > 1
        and (each.numel() == result.numel() or each.shape[-1:] == result.shape[-1:])
        and 0 < each.numel() <= result.numel()
        and not torch._C._functorch.is_functorch_wrapped_tensor(each)
        and not torch._is_functional_tensor(each)
        and each.untyped_storage().nbytes() > 0
        and each.untyped_storage().data_ptr() not in spared
    ]


def _is_a_piece(tensor: Tensor, whole: Tensor) -> bool:
    """Such as one head or one request. It is judged by its last row."""
    row = tensor[(-1,) * (tensor.dim() - 1)].to(whole.dtype)
    return row.shape == whole.shape[-1:] and bool((whole == row).all(-1).any() & row.ne(0).any())


def _fingerprint(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The same for any order of the values, and for a wider copy of them."""
    values = tensor.detach().to(dtype)
    norm = torch.linalg.vector_norm(values, dtype=torch.float32)
    return torch.stack([*(bound.float() for bound in values.aminmax()), norm])
