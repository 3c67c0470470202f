"""Allows twice the error that the reference itself makes in the case's types, and one rounding."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnbench.core.case import Case
from attnbench.core.mismatch import places_of, wrong_values
from attnbench.core.operator import Inputs
from attnbench.core.results import CaseFailed, Errors
from attnbench.core.ruler import tensors_of

# Bands of values are judged apart, or large ones would hide the faults of small ones. In fewer
# values than these, the reference's largest error is a matter of luck.
BAND = 2**14
# So few values, such as one sum, can all be far smaller than their terms by chance.
FEW_VALUES = 16
_WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class Check:
    def __init__(self, case: Case, inputs: Inputs, tolerance: float, *, has_bursts: bool) -> None:
        """With `has_bursts`, a largest error is a matter of luck, so the RMS may stand for it."""
        self._tolerance, self._has_bursts = tolerance, has_bursts
        # A wider output of narrow inputs, such as a state, is made of narrow products.
        named = torch.finfo(torch.bfloat16 if case.dtype == "fp8" else case.torch_dtype).eps
        # But an operator may keep its inputs in fp32, whatever the case's dtype is.
        steps = [torch.finfo(x.dtype).eps for x in tensors_of(inputs).values() if is_inexact(x)]
        self._step = min(named, max(steps, default=named))
        # Sums are kept in fp32, and a right kernel may add them up in any order.
        longest = max(
            (max(each.shape, default=1) for each in tensors_of(inputs).values()), default=1
        )
        self._sums = math.sqrt(longest) * torch.finfo(torch.float32).eps
        self._worst = self._squares = self._naive_squares = 0.0
        self._count = 0

    @property
    def errors(self) -> Errors:
        squares = (self._squares, self._naive_squares)
        rms, naive_rms = (math.sqrt(each / max(self._count, 1)) for each in squares)
        return Errors(self._worst, rms, naive_rms)

    def hold(
        self,
        name: str,
        whole: Tensor,
        cut: Callable[[Tensor], Tensor],
        answers: tuple[Tensor, Tensor],  # the exact and the naive
        dimensions: Sequence[str],
        is_reported: bool,
        typical_size: Callable[[], float],  # of this result on other inputs, which is slow to find
    ) -> None:
        """Raises `CaseFailed` if the part that `cut` takes is not near the exact answer."""
        got, exact, naive = (
            torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
            for x in (cut(whole), *answers)
        )
        if not got.numel():
            return
        if not got.is_floating_point():
            # Rounding may tip a choice, such as an argmax, so the reference's two answers count.
            exact = torch.where(got == naive, got, exact)
            usual, is_right = exact.new_zeros((), dtype=torch.float64), torch.equal(got, exact)
        else:
            exact = exact.double()
            error, naive_error = (_distance(each, exact) for each in (got, naive))
            if not naive_error.isfinite().all():
                why = f"the reference for {name} is NaN or overflows, so it cannot judge"
                raise CaseFailed("error", why)
            step = max(self._step, torch.finfo(got.dtype).eps) + self._sums
            size = exact.abs().nan_to_num(posinf=0).clamp_min(torch.finfo(got.dtype).tiny)
            usual = 2 * _largest_near(naive_error) + step * _largest_near(size)
            if got.numel() <= FEW_VALUES and not (error <= self._tolerance * usual).all():
                usual = usual.clamp_min(step * typical_size())
            is_right = bool((error <= self._tolerance * usual).all())
            if self._has_bursts and not is_right:
                overall = 2 * naive_error.norm() + step * size.norm()
                is_right = bool(error.norm() <= self._tolerance * overall)
            if is_reported:
                self._worst = max(self._worst, float(error.max()))
                self._squares += float(error.square().sum())
                self._naive_squares += float(naive_error.square().sum())
                self._count += got.numel()
        if not is_right:
            numbers = cut(torch.arange(whole.numel(), device=whole.device).view(whole.shape))
            numbers = numbers[..., None] if whole.is_complex() else numbers
            places = places_of(whole.shape, numbers, dimensions)
            raise wrong_values(name, got, exact, usual, self._tolerance, places)


def _distance(values: Tensor, exact: Tensor) -> Tensor:
    """An infinity is no distance from itself."""
    wide = values.double()
    return (wide - exact).abs_().masked_fill_(wide == exact, 0)


def _largest_near(values: Tensor) -> Tensor:
    """For each value, the largest in its band. What is left over joins the last band."""
    flat, bands = values.flatten(), max(values.numel() // BAND, 1)
    last = (bands - 1) * BAND
    largest = flat[:last].view(-1, BAND).amax(1).repeat_interleave(BAND)
    return torch.cat([largest, flat[last:].max().expand(len(flat) - last)]).view(values.shape)


class _Widening(TorchFunctionMode):
    """References often ask for fp32, as in `x.float()`, and mean "wide enough"."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        def widened(value: Any) -> Any:
            return _WIDER.get(value, value) if isinstance(value, torch.dtype) else value

        keywords = {name: widened(each) for name, each in (keywords or {}).items()}
        function = Tensor.double if function is Tensor.float else function
        return function(*map(widened, arguments), **keywords)


@contextmanager
def in_float64(inputs: Inputs) -> Iterator[Inputs]:
    floats = {
        name: x.to(torch.complex128 if x.is_complex() else torch.float64)
        for name, x in tensors_of(inputs).items()
        if is_inexact(x)
    }
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            yield inputs | floats
    finally:
        torch.set_default_dtype(before)
