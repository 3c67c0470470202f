"""Plain attention on a sample of a case's heads and rows: the ruler for correctness."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor

from attnbench.measure.worker.workload import Inputs
from attnbench.workload.case import Case

# Budgets, in elements, that keep a check to milliseconds. Small cases are checked whole.
SAMPLED_KEYS = 2**22
SAMPLED_SCORES = 2**23
SAMPLED_SCORES_BACKWARD = 2**25  # dK and dV need every row of a head
SCORES_AT_ONCE = 2**25
FEWEST_ROWS = 64


@dataclass(frozen=True)
class Sample:
    """Some of the key/value heads, each with all of its query heads, and some of the rows."""

    case: Case
    batches: Tensor
    kv_heads: Tensor
    rows: Tensor

    @classmethod
    def draw(cls, case: Case, seed: int) -> "Sample":
        scores_a_row = case.heads // case.kv_heads * case.kv_len
        group_count = SAMPLED_KEYS // (case.kv_len * case.head_dim)
        if case.pass_ == "forward":
            group_count = min(max(group_count, 3), case.batch * case.kv_heads)
            row_count = max(SAMPLED_SCORES // (group_count * scores_a_row), FEWEST_ROWS)
        else:
            affordable = SAMPLED_SCORES_BACKWARD // (scores_a_row * case.seq_len)
            group_count, row_count = max(min(group_count, affordable), 2), case.seq_len
        dice = random.Random(seed)

        def pick(population: int, count: int) -> Tensor:
            if count >= population:
                return torch.arange(population, device=case.device)
            # The two ends are where indexing goes wrong.
            inner = sorted(dice.sample(range(1, population - 1), count - 2))
            return torch.tensor([0, *inner, population - 1], device=case.device)

        groups = pick(case.batch * case.kv_heads, group_count)
        rows = pick(case.seq_len, row_count)
        return cls(case, groups // case.kv_heads, groups % case.kv_heads, rows)

    def of_queries(self, tensor: Tensor) -> Tensor:
        """As (groups, heads in a group, rows, head_dim)."""
        grouped: Tensor = tensor.unflatten(1, (self.case.kv_heads, -1))
        return grouped[self.batches, self.kv_heads][:, :, self.rows]

    def of_keys(self, tensor: Tensor) -> Tensor:
        """As (groups, 1, keys, head_dim)."""
        return tensor[self.batches, self.kv_heads].unsqueeze(1)

    def of_result(self, name: str, tensor: Tensor) -> Tensor:
        return self.of_keys(tensor) if name in ("dK", "dV") else self.of_queries(tensor)


def attend(sample: Sample, inputs: Inputs, dtype: torch.dtype) -> dict[str, Tensor]:
    """The sample's output, and its gradients if the case has a backward pass, in `dtype`."""
    case = sample.case
    q = sample.of_queries(inputs.q).to(dtype)
    k, v = (sample.of_keys(tensor).to(dtype) for tensor in (inputs.k, inputs.v))
    if case.pass_ == "forward":
        return {"output": _attention(case, q, k, v, sample.rows)}
    d_out = sample.of_queries(inputs.d_out).to(dtype)
    step = max(SCORES_AT_ONCE // (q.shape[0] * q.shape[1] * case.kv_len), 1)
    outs, d_qs = [], []
    d_k, d_v = (torch.zeros_like(k, dtype=torch.float64) for _ in range(2))
    for start in range(0, case.seq_len, step):
        rows = slice(start, start + step)
        leaves = [tensor.detach().requires_grad_() for tensor in (q[:, :, rows], k, v)]
        out = _attention(case, leaves[0], leaves[1], leaves[2], sample.rows[rows])
        gradients = torch.autograd.grad(out, leaves, d_out[:, :, rows])
        outs.append(out.detach())
        d_qs.append(gradients[0])
        d_k += gradients[1]
        d_v += gradients[2]
    return {
        "output": torch.cat(outs, dim=2),
        "dQ": torch.cat(d_qs, dim=2),
        "dK": d_k.to(dtype),
        "dV": d_v.to(dtype),
    }


def visible(case: Case, rows: Tensor, keys: Tensor) -> Tensor:
    """The causal mask, aligned bottom-right, at the given positions."""
    distance = rows + (case.kv_len - case.seq_len) - keys
    return distance >= 0 if case.window is None else (distance >= 0) & (distance < case.window)


def _attention(case: Case, q: Tensor, k: Tensor, v: Tensor, rows: Tensor) -> Tensor:
    # A group's heads are stacked as rows, so that K and V are not copied for each.
    heads_and_rows = q.shape[1:3]
    scores = (q.flatten(1, 2) @ k.squeeze(1).mT * case.head_dim**-0.5).unflatten(1, heads_and_rows)
    if case.causal:
        seen = visible(case, rows[:, None], torch.arange(case.kv_len, device=q.device))
        # A finite fill and a product, so that a row with no key gives 0 and not NaN.
        weights = scores.masked_fill(~seen, torch.finfo(q.dtype).min).softmax(-1) * seen
    else:
        weights = scores.softmax(-1)
    out: Tensor = (weights.flatten(1, 2) @ v.squeeze(1)).unflatten(1, heads_and_rows)
    return out
