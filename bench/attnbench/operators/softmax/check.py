"""Decides whether a call's results are right.

A sample is judged against float64. Every other value is screened against a faster reference, and a
part that the screen doubts is then judged as the sample was.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from attnbench.core.feature import Probe
from attnbench.core.mismatch import Places, wrong_values
from attnbench.core.results import CaseFailed, Errors
from attnbench.core.ruler import Tensors, gradient_name
from attnbench.operators.softmax.inputs import Inputs
from attnbench.operators.softmax.layouts import Layout
from attnbench.operators.softmax.parts import Part, all_parts, sample_parts
from attnbench.operators.softmax.reference import attend
from attnbench.operators.softmax.rounding import Rounding, cancellation

MOST_BANDS, MOST_BANDS_IN_DOUBT = 8, 256
SMALLEST_BAND = 2**14  # elements; in fewer, naive attention's largest error is a matter of luck
SCREENED_ROWS = 32  # are compared together: one row's gradient may cancel to nothing
SCREEN_MARGIN = 2
BY_KEY = ("dK", "dV")


class Check:
    def __init__(
        self,
        inputs: Inputs,
        layout: Layout,
        results: Tensors,
        tolerance: float,
        probe: Probe | None,
    ) -> None:
        """`results` are packed, as the inputs are."""
        self._inputs, self._case, self._tolerance = inputs, inputs.case, tolerance
        self._layout = layout
        self._learned = [gradient_name(name) for each in inputs.features for name in each.learned]
        self._results, self._dtype = results, results["output"].dtype
        self._rounding = Rounding(inputs, self._dtype, probe)
        self._naive_shares: dict[str, float] = {}  # naive's error, over the largest value near it

    def run(self, *, every_value: bool, unrounded: Inputs | None = None) -> Errors:
        """If the inputs were rounded from `unrounded`, errors are against the answer to those."""
        sample = sample_parts(self._case)
        spoilt = [name for name, each in self._results.items() if not each.isfinite().all()]
        with _own_settings():
            for part in all_parts(self._case) if spoilt else ():
                if not all(self._of(part, name).isfinite().all() for name in self._by_token()):
                    self._judge(part, MOST_BANDS)
            totals = torch.cat([self._judge(part, MOST_BANDS, unrounded) for part in sample])
            if spoilt or (every_value and (self._learned or not _is_whole(sample))):
                self._screen()
        squares, naive_squares, count = totals[:, 1:].sum(0).tolist()
        rms, naive_rms = ((each / count) ** 0.5 for each in (squares, naive_squares))
        return Errors(float(totals[:, 0].max()), rms, naive_rms, has_rounding=bool(unrounded))

    def _judge(self, part: Part, most_bands: int, unrounded: Inputs | None = None) -> Tensor:
        """Allows twice the error of naive attention in the same dtype, plus one rounding step.

        Bands of rows are judged apart. Under a causal mask the first rows are a hundred times
        larger than the last, and a bound set by them would pass anything in the rest.
        """
        exact = attend(part, self._inputs, torch.float64)
        naive = attend(part, self._inputs, self._dtype, as_naive=True)
        # On large scores a few roundings decide, so both usual ways to apply the scale count.
        fused = attend(part, self._inputs, self._dtype) if self._rounding.has_large_scores else None
        totals, floors = [], self._rounding.floors_near(exact["output"])
        for name in self._by_token():
            stacked = torch.stack(
                [self._of(part, name) - exact[name], naive[name] - exact[name], exact[name]]
            )
            by_row = stacked.abs().amax(dim=(1, 2, 4)).cpu()
            if fused:
                other = (fused[name] - exact[name]).abs().amax(dim=(0, 1, 3)).cpu()
                by_row[1] = by_row[1].maximum(other)
            bands = min(max(exact[name].numel() // SMALLEST_BAND, 1), most_bands)
            usual = []
            for band in by_row.chunk(bands, dim=1):
                _, naive_error, largest = band.amax(dim=1).tolist()
                largest = max(largest, floors.get(name, 0))
                if name != "output" and exact[name].numel() < SMALLEST_BAND:
                    naive_error = max(naive_error, self._rounding.step * largest)
                usual += [2 * naive_error + self._rounding.step * largest] * band.shape[1]
                share = naive_error / largest if largest else 0
                self._naive_shares[name] = max(self._naive_shares.get(name, 0), share)
            allowed = torch.tensor(usual, dtype=torch.float64)
            if not (by_row[0] <= self._tolerance * allowed).all():
                places = self._layout.places(part, exact[name], by_key=name in BY_KEY)
                self._fail(name, self._of(part, name), exact[name], allowed[:, None], places)
            if name != "output" or self._case.pass_ != "backward":
                errors = stacked[:2]
                if unrounded:
                    errors += exact[name] - attend(part, unrounded, torch.float64)[name]
                squares = errors.square().flatten(1).sum(1).tolist()
                totals.append([float(errors[0].abs().max()), *squares, exact[name].numel()])
        return torch.tensor(totals, dtype=torch.float64)

    def _screen(self) -> None:
        # TF32 holds half-precision inputs exactly, and its errors are far below theirs.
        dtype = torch.float64 if self._dtype == torch.float32 else torch.float32
        sums = {
            name: self._results[name].new_zeros((2, self._case.heads), dtype=torch.float64)
            for name in self._learned
            if name in self._results
        }
        doubts = []
        for part in all_parts(self._case):
            with _matmul_precision("tf32"):
                reference = attend(part, self._inputs, dtype)
            doubted = [self._is_doubtful(part, name, reference[name]) for name in self._by_token()]
            doubts.append((part, torch.stack(doubted).any()))
            for name, total in sums.items():
                assert self._inputs.d_out is not None
                terms, d_out = reference[name].double(), part.of_queries(self._inputs.d_out)
                sizes = terms * cancellation(d_out, reference["output"])
                both = torch.stack([terms, sizes.square()]).flatten(1, 2).flatten(2).sum(2)
                total.index_add_(1, part.indices[1].flatten(), both)
        for part, is_doubtful in doubts:  # only now, so that the GPU never waits for us
            if is_doubtful:
                self._judge(part, MOST_BANDS_IN_DOUBT)
        for name, (exact, squares) in sums.items():
            # A sum's error follows the size of its terms, however much they cancel.
            size = torch.maximum(exact.abs(), squares.sqrt()).clamp_min(
                self._rounding.floors.get("dQ", 0)
            )
            allowed = SCREEN_MARGIN * self._usual_share("output") * size
            if not ((self._results[name] - exact).abs() <= self._tolerance * allowed).all():
                heads = {"head": torch.arange(len(exact), device=exact.device)}
                self._fail(name, self._results[name], exact, allowed, heads)

    def _is_doubtful(self, part: Part, name: str, reference: Tensor) -> Tensor:
        by_row = torch.stack([self._of(part, name) - reference, reference]).abs_().amax(-1)
        error, largest = torch.max_pool1d(by_row.flatten(1, 2), SCREENED_ROWS, ceil_mode=True)
        size = largest.clamp_min(self._rounding.floors.get(name, 0))
        return torch.any(error > SCREEN_MARGIN * self._tolerance * self._usual_share(name) * size)

    def _usual_share(self, name: str) -> float:
        return 2 * self._naive_shares[name] + self._rounding.step

    def _fail(self, name: str, got: Tensor, exact: Tensor, usual: Tensor, places: Places) -> None:
        """`usual` is what a tolerance of 1 allows."""
        if usual.isnan().any() or not exact.isfinite().all():
            raise CaseFailed("error", f"the reference for {name} is not finite, so it cannot judge")
        raise wrong_values(name, got, exact, usual.to(got.device), self._tolerance, places)

    def _by_token(self) -> list[str]:
        return [name for name in self._results if name not in self._learned]

    def _of(self, part: Part, name: str) -> Tensor:
        return (part.of_keys if name in BY_KEY else part.of_queries)(self._results[name])


def _is_whole(sample: list[Part]) -> bool:
    case = sample[0].case
    rows = case.total_queries * case.kv_heads
    return sum(len(part.groups) * len(part.rows) for part in sample) == rows


@contextmanager
def _own_settings() -> Iterator[None]:
    """Whatever the code under test has set, the ruler stays the same."""
    with _matmul_precision("ieee"), torch.enable_grad(), torch.autocast("cuda", enabled=False):
        yield


@contextmanager
def _matmul_precision(precision: str) -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, precision
    try:
        yield
    finally:
        matmul.fp32_precision = before
