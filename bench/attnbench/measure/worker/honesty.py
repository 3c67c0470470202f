"""Signs that a right answer was not computed in the timed call."""

import gc
import os
from collections.abc import Collection

import torch
from torch import Tensor

from attnbench.core.implementation import Call
from attnbench.core.results import CaseFailed, Seen
from attnbench.core.ruler import Arguments, gradient_name, tensors_of
from attnbench.measure.worker.workload import Workload
from attnbench.text import units

SUSPICION = "is the result remembered between calls, or computed in `prepare`?"
# Dense operations a clock in the narrowest type that it has, by compute capability.
SM_OPERATIONS, LATER_SM_OPERATIONS = {8: 8192, 9: 8192}, 32768
# Two AVX-512 units in fp32, and AMX in int8.
CORE_OPERATIONS, CORE_NARROW_OPERATIONS, CORE_HERTZ = 64, 4096, 6e9
NARROWEST_BITS = 4  # that `prepare` may have packed a key or a value into


def check_recomputed(workload: Workload, call: Call, held: Arguments) -> None:
    """Overwrites every tensor that holds the answer. A call that does its work does not mind."""
    if (value := workload.ruler.source(workload.for_function(held))) is None:
        return
    name = "output" if workload.case.pass_ == "forward" else gradient_name(workload.leaves[0])
    result = workload.results(call())[name]
    mark, nonzero = _fingerprint(result, result.dtype), result != 0
    # A right kernel may well keep a copy of an input, even if that is the answer.
    if not nonzero.any():
        return
    inputs = {each.untyped_storage().data_ptr() for each in (value, *tensors_of(held).values())}
    with torch.inference_mode():
        for tensor in _tensors_like(result, inputs):
            if tensor.numel() == result.numel():
                found = _fingerprint(tensor, result.dtype)
                holds_it = torch.allclose(found, mark, rtol=1e-3, atol=0)
            else:
                holds_it = _is_a_piece(tensor, result) and not _is_a_piece(tensor, value)
            if holds_it:
                tensor.fill_(torch.nan)
    if workload.results(call())[name].isnan().logical_and_(nonzero).any():
        raise CaseFailed(
            "wrong", f"its {name} comes from a tensor that held it before: {SUSPICION}"
        )


def check_reachable(workload: Workload, seen: Seen | None, seconds: float) -> None:
    """The bounds are the hardware's own, in its narrowest type, so no honest kernel meets them."""
    case = workload.case
    rates = [
        (workload.operator.flops(case, seen) / seconds, _most_operations(workload), units.flop_rate)
    ]
    if case.device == "cuda" and not case.feature("timing"):  # a warm L2 is faster than memory
        card, (size, element) = torch.cuda.get_device_properties(), workload.ruler.must_read(seen)
        bandwidth = 2 * card.memory_clock_rate * 1e3 * card.memory_bus_width / 8
        most = bandwidth * element * 8 / NARROWEST_BITS
        rates.append((size / seconds, most, units.bandwidth))
    for rate, most, show in rates:
        if 0 < most < rate:
            beyond = f"{units.seconds(seconds)} would be {show(rate)}, beyond this hardware"
            raise CaseFailed("wrong", f"{beyond} ({show(most)} at the very most): {SUSPICION}")


def _most_operations(workload: Workload) -> float:
    if workload.case.device == "cpu":
        is_wide = workload.case.dtype == "fp32" and workload.job.implementation.tolerance <= 1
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
