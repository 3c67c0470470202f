"""How far rounding alone may move a right kernel's results, on given inputs."""

import math

import torch
from torch import Tensor

from attnbench.core.feature import Probe
from attnbench.operators.softmax.inputs import Inputs

FP32_STEP = torch.finfo(torch.float32).eps
LARGE_SCORES = 3  # times the most that N(0,1) could give at the usual scale


class Rounding:
    """An error of `step` times a result's size is no fault. That size is at least its `floors`."""

    def __init__(self, inputs: Inputs, dtype: torch.dtype, probe: Probe | None) -> None:
        self._case = case = inputs.case
        self._q, self._k = (_largest_norm(inputs, name) for name in "qk")
        # Sums are kept in fp32, and a right kernel may add them up in any order. In half precision
        # this is negligible; in fp32, without it, torch's own SDPA would be wrong at random.
        self.step = torch.finfo(dtype).eps + math.sqrt(case.kv_len + case.head_dim) * FP32_STEP
        self.floors: dict[str, float] = {}
        root, top_score = math.sqrt(case.head_dim), case.softmax_scale * self._q * self._k
        is_beyond_usual = top_score > LARGE_SCORES * (root + 4) ** 2 / root
        self.has_large_scores = bool(probe and probe.large_scores) or is_beyond_usual
        if self.has_large_scores:
            self.step += top_score * FP32_STEP  # a score is rounded before its exponential
            self.floors = self._floors_under_one_leader()

    def floors_near(self, output: Tensor) -> dict[str, float]:
        """With one key to see, dQ and dK are 0, and the terms that cancel in them are not.

        The smallest row of the output tells over how many keys the weight is spread.
        """
        case = self._case
        if case.pass_ == "forward":
            return self.floors
        rows = output.abs().amax(-1)
        least, most = float(rows.where(rows > 0, rows.max()).min()), float(rows.max())
        term = case.softmax_scale * math.sqrt(case.value_dim / case.head_dim) * least
        shared = math.sqrt(case.heads / case.kv_heads) * min(least / max(most, 1), 1)
        terms = {"dQ": term * self._k, "dK": term * self._q * shared}
        return self.floors | {
            name: max(size, self.floors.get(name, 0)) for name, size in terms.items()
        }

    def _floors_under_one_leader(self) -> dict[str, float]:
        """Where one key takes all the weight, dQ and dK are differences of nearly equal terms.

        The other keys' dV may underflow, so the size of dO counts there.
        """
        case = self._case
        term = case.softmax_scale * math.sqrt(case.value_dim)
        rows = case.seq_len * case.heads // case.kv_heads
        return {"dQ": term * self._k, "dK": term * self._q * math.sqrt(rows), "dV": 1}


def cancellation(d_out: Tensor, output: Tensor) -> Tensor:
    """How much smaller than its terms each row's dO · O is. A sink's gradient is made of these."""
    products = d_out * output
    ratio: Tensor = products.square().sum(-1, keepdim=True).sqrt() / products.sum(-1, keepdim=True)
    return ratio.nan_to_num(1, 1, 1).abs().clamp_min(1)


def _largest_norm(inputs: Inputs, name: str) -> float:
    stored = torch.linalg.vector_norm(getattr(inputs, name), dim=-1).max()
    return float(stored) * float(inputs.extras.get(f"{name}_scale", 1))
