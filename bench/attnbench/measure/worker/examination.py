"""One checked call: on new values at the old addresses, into memory that holds NaN."""

from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from attnbench.implementations.entry import Call
from attnbench.measure.results import CaseFailed
from attnbench.measure.worker.check import BY_KEY, Check, Errors
from attnbench.measure.worker.memory import poisoned
from attnbench.measure.worker.workload import Workload, tensors_of
from attnbench.workload.features.base import Probe
from attnbench.workload.inputs import Inputs
from attnbench.workload.layouts import Arguments, Layout
from attnbench.workload.probes import HARD
from attnbench.workload.reference import Tensors, gradient_name

_SAME_SIZE_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_LAYOUT_ADVICE = "`layout` looks wrong: the function seems to use {}"
_BOUNDED_ADVICE = ". If it assumes small scores on purpose, say `bounded_scores: true`"
_OTHER_LAYOUT = {"bhsd": "bshd", "bshd": "bhsd"}


def examine(
    workload: Workload, held: Arguments, seed: int, probe: Probe | None, *, is_first: bool = False
) -> tuple[Call, Errors]:
    """Refills `held`, and gives the call on it. Raises `CaseFailed` if that call is wrong."""
    inputs = workload.draw(seed, probe)
    pristine = workload.layout.arguments(inputs)
    for name, value in pristine.items():
        held[name] = held[name].copy_(value) if isinstance(value, Tensor) else value
    call = workload.bind(held)
    if is_first:
        call()  # so that the memory it needs lies free in torch's cache, where it can be poisoned
    with poisoned(workload.case.device):
        results = workload.results(call(), held)
    try:
        _check_unchanged(held, pristine)
        _check_forms(workload.layout, inputs, held, results)
        every_value = probe.every_value if probe else not is_first
        return call, _check_values(workload, inputs, results, probe, every_value)
    except CaseFailed as failure:
        where = f"on inputs with {probe.name}, " if probe else ""
        advice = _BOUNDED_ADVICE if probe is HARD else ""
        raise CaseFailed(failure.status, where + failure.reason + advice) from None


def _check_unchanged(held: Arguments, pristine: Arguments) -> None:
    for name, tensor in tensors_of(held).items():
        bits = _SAME_SIZE_INTEGERS[tensor.element_size()]  # NaN equals no float
        if not torch.equal(tensor.view(bits), pristine[name].view(bits)):
            raise CaseFailed("wrong", f"it changed its input {name}")


def _check_forms(layout: Layout, inputs: Inputs, held: Arguments, results: Tensors) -> None:
    output = inputs.q.new_empty(()).expand(*inputs.q.shape[:2], inputs.case.value_dim)
    like = {"output": layout.arrange(output)}
    like |= {gradient_name(name): tensor for name, tensor in tensors_of(held).items()}
    for name, result in results.items():
        wanted = like[name]
        if result.dtype == torch.bfloat16 and "k_scale" in held:  # from FP8, under any queries
            wanted = wanted.new_empty((), dtype=result.dtype).expand(wanted.shape)
        for aspect in ("shape", "dtype", "device"):
            if (found := getattr(result, aspect)) != getattr(wanted, aspect):
                why = f"{name} has {aspect} {found}, not {getattr(wanted, aspect)}"
                if wanted.dim() == 4 and found == wanted.transpose(1, 2).shape:
                    why += f". {_LAYOUT_ADVICE.format(_OTHER_LAYOUT[layout.dense])}"
                raise CaseFailed("wrong", why)
        if not result.isfinite().all():
            count = int((~result.isfinite()).sum())
            why = f"{count:,} of {name}'s {result.numel():,} values are unwritten, NaN or infinite"
            raise CaseFailed("wrong", why)


def _check_values(
    workload: Workload, inputs: Inputs, results: Tensors, probe: Probe | None, every_value: bool
) -> Errors:
    layout, tolerance = workload.layout, workload.job.implementation.tolerance
    by_token = ("output", "dQ", *BY_KEY)
    packed = {
        name: layout.pack(each) if name in by_token else each for name, each in results.items()
    }
    try:
        return Check(inputs, packed, tolerance, probe).run(every_value=every_value)
    except CaseFailed:
        if _is_right_in_the_other_layout(layout, inputs, results["output"], tolerance):
            raise CaseFailed("wrong", _LAYOUT_ADVICE.format(_OTHER_LAYOUT[layout.dense])) from None
        raise


def _is_right_in_the_other_layout(
    layout: Layout, inputs: Inputs, output: Tensor, tolerance: float
) -> bool:
    """Such a function takes heads for tokens, and tokens for heads."""
    case = inputs.case
    if case.features or case.dtype == "fp8" or case.seq_len % case.kv_len or inputs.v is None:
        return False
    swapped = replace(
        case,
        pass_="forward",
        heads=case.seq_len,
        kv_heads=case.kv_len,
        seq_len=case.heads,
        kv_len=case.kv_heads,
    )
    theirs = Layout(swapped, "bhsd" if layout.dense == "bshd" else "bshd")
    misread = Inputs(swapped, 0, inputs.find_function)
    misread.q, misread.k, misread.v = (
        theirs.pack(layout.arrange(tensor)) for tensor in (inputs.q, inputs.k, inputs.v)
    )
    with suppress(CaseFailed):
        Check(misread, {"output": theirs.pack(output)}, tolerance, None).run(every_value=False)
        return True
    return False
