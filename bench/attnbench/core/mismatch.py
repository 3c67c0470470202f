"""Says where a result differs from the reference, so that the kernel can be repaired."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from attnbench.core.results import CaseFailed, Mismatch

# By the name of each of a result's axes, in order: every compared value's place along it.
Places = Mapping[str, Tensor]

COARSEST_ROUNDING = 2**-4  # of FP8, as a share of the values
EVENNESS = 8  # rounding touches all heads, rows and columns alike, within this factor
MOST_RUNS_NAMED = 4


def wrong_form(name: str, got: Tensor, **expected: object) -> CaseFailed | None:
    """`expected` holds the `shape` and the `dtype`."""
    for aspect, wanted in expected.items():
        if (found := getattr(got, aspect)) != wanted:
            mismatch = Mismatch(tensor=name, expected=str(wanted), got=str(found))
            return CaseFailed("wrong", f"{name} has {aspect} {found}, not {wanted}", mismatch)
    return None


def wrong_values(
    name: str, got: Tensor, exact: Tensor, usual: Tensor, tolerance: float, places: Places
) -> CaseFailed:
    """`usual` is the error that a tolerance of 1 allows. It and `places` broadcast to `got`."""
    errors = (got.double() - exact.double()).abs().masked_fill(got.double() == exact, 0)
    errors = errors.nan_to_num(math.inf, math.inf)
    usual = usual.expand(got.shape)
    excess = (errors / usual).masked_fill(errors == 0, 0)
    is_wrong, worst = excess > tolerance, int(excess.argmax())
    at = {axis: each.expand(got.shape) for axis, each in places.items()}
    mismatch = Mismatch(
        tensor=name,
        index=tuple(int(each.flatten()[worst]) for each in at.values()),
        count=int(is_wrong.sum()),
        expected=_as_json(exact.flatten()[worst]),
        got=_as_json(got.flatten()[worst]),
    )
    where = "".join(f", {axis} {_runs(each[is_wrong])}" for axis, each in at.items())
    where = f"{mismatch.count:,} of the {got.numel():,} values compared{where}"
    if (is_wrong & ~got.double().isfinite()).any():
        return CaseFailed("wrong", f"{name} is unwritten, NaN or infinite ({where})", mismatch)
    allowed = tolerance * float(usual.flatten()[worst])
    why = f"{name} is off by {float(errors.flatten()[worst]):.3g} from float64"
    why += f" ({where}); {allowed:.3g} is allowed"
    if got.is_floating_point() and _looks_like_rounding(errors, exact, at):
        with_room = float(f"{1.3 * float(excess.max()):.2g}")  # for other inputs
        why += f". If it rounds more on purpose, it would need `tolerance: {with_room:g}`"
    return CaseFailed("wrong", why, mismatch)


def places_of(shape: torch.Size, numbers: Tensor, names: Sequence[str]) -> Places:
    """From values' flat `numbers` in a tensor of this shape."""
    names = [*names[: len(shape)], *(f"axis {at}:" for at in range(len(names), len(shape)))]
    return dict(zip(names, torch.unravel_index(numbers, shape), strict=True)) if shape else {}


def _looks_like_rounding(errors: Tensor, exact: Tensor, places: Places) -> bool:
    squares = torch.stack([errors, exact.nan_to_num(posinf=0, neginf=0)]).square().view(2, -1)
    for along in (each.flatten() for each in places.values()):
        sums = squares.new_zeros(2, int(along.max()) + 1).index_add_(1, along, squares)
        error, size = sums[:, along.unique()]
        shares = (error / size.clamp_min(size.median())).sqrt()  # some rows' answer is about 0
        if shares.max() > EVENNESS * shares.median():
            return False
    return bool(squares[0].sum() <= COARSEST_ROUNDING**2 * squares[1].sum())


def _runs(places: Tensor) -> str:
    """Such as "0, 4 to 7"."""
    runs: list[list[int]] = []
    for place in places.unique().tolist():
        if runs and place == runs[-1][1] + 1:
            runs[-1][1] = place
        else:
            runs.append([place, place])
    if len(runs) > MOST_RUNS_NAMED:
        return f"{runs[0][0]} to {runs[-1][1]} with gaps"
    return " and ".join(
        str(first) if first == last else f"{first} to {last}" for first, last in runs
    )


def _as_json(value: Tensor) -> float | str:
    number = float(value.double())
    return number if math.isfinite(number) else str(number)
