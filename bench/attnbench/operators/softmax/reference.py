"""Plain attention on a part of a case, in any precision: the ruler for correctness."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce

import torch
from torch import Tensor

from attnbench.core.ruler import Tensors, gradient_name
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.cost import visible_keys
from attnbench.operators.softmax.inputs import Inputs
from attnbench.operators.softmax.parts import SCORES_AT_ONCE, Part


@dataclass(frozen=True)
class Block:
    """Scores of shape (groups, heads in a group, rows, keys), and where in the case they lie."""

    inputs: Inputs
    indices: tuple[Tensor, Tensor, Tensor, Tensor]  # request, head, row and key; they broadcast
    shift: int  # from a row to its position among the keys
    learned: Mapping[str, Tensor] = field(default_factory=dict)  # a copy for each row

    @property
    def case(self) -> Case:
        return self.inputs.case

    def in_band(self) -> Tensor | None:
        _, _, row, key = self.indices
        return in_band(self.case, row + self.shift, key)

    def visible(self) -> Tensor | None:
        """None if everything is."""
        masks = [self.in_band(), *(feature.visible(self) for feature in self.inputs.features)]
        given = [mask for mask in masks if mask is not None]
        return reduce(torch.logical_and, given) if given else None


def first_pair(inputs: Inputs) -> Block:
    zero, run = inputs.q.new_zeros((1, 1, 1, 1), dtype=torch.int64), inputs.case.runs[0]
    return Block(inputs, (zero, zero, zero, zero), run.keys - run.queries)


def in_band(case: Case, position: Tensor, key: Tensor) -> Tensor | None:
    """What `causal` and `window` let through; None if that is everything."""
    before, after = case.reach
    if after is None:
        return None
    is_near = key <= position + after
    return is_near if before is None else is_near & (key >= position - before)


def attend(part: Part, inputs: Inputs, dtype: torch.dtype, *, as_naive: bool = False) -> Tensors:
    """The part's output, and its gradients if the case has a backward pass.

    `as_naive` rounds wherever plain attention in `dtype` would. The gradient of a learned tensor
    comes as each row's term of it.
    """
    case = inputs.case

    def load(name: str, stored: Tensor) -> Tensor:
        loaded = stored.to(torch.promote_types(dtype, torch.float32) if inputs.features else dtype)
        for feature in inputs.features:
            loaded = feature.load(name, loaded, inputs)
        return loaded.to(dtype)

    q = load("q", part.of_queries(inputs.q))
    whole = {"k": inputs.k} | ({} if inputs.v is None else {"v": inputs.v})
    whole = {name: load(name, part.of_keys(tensor)) for name, tensor in whole.items()}
    d_out = None if inputs.d_out is None else part.of_queries(inputs.d_out).to(dtype)
    learned = [name for feature in inputs.features for name in feature.learned]
    by_rows: dict[str, list[Tensor]] = {}
    sums: Tensors = {}
    for rows, keys in _blocks(part):
        leaves = {"q": q[:, :, rows], **{name: each[:, :, keys] for name, each in whole.items()}}
        request, head, row, key = part.indices
        for name in learned:
            leaves[name] = inputs.extras[name][head].to(dtype).expand(*leaves["q"].shape[:3], 1)
        leaves = {name: x.detach().requires_grad_(d_out is not None) for name, x in leaves.items()}
        indices = request, head, row[:, :, rows], key[..., keys]
        block = Block(inputs, indices, part.run.keys - part.run.queries, leaves)
        v = leaves["v"] if "v" in leaves else leaves["k"][..., : case.value_dim]
        out = _attention(leaves["q"], leaves["k"], v, block, as_naive)
        by_rows.setdefault("output", []).append(out.detach())
        if d_out is None:
            continue
        found = torch.autograd.grad(
            out, [*leaves.values()], d_out[:, :, rows], materialize_grads=True
        )
        for name, gradient in zip(leaves, found, strict=True):
            if name in whole:
                if name not in sums:
                    sums[name] = torch.zeros_like(whole[name], dtype=torch.float64)
                sums[name][:, :, keys] += gradient
            else:
                by_rows.setdefault(gradient_name(name), []).append(gradient)
    results = {name: torch.cat(pieces, dim=2) for name, pieces in by_rows.items()}
    return results | {gradient_name(name): total.to(dtype) for name, total in sums.items()}


def _blocks(part: Part) -> Iterator[tuple[slice, slice]]:
    """Rows of the part, and the keys between the first and the last that any of them may see."""
    case, run = part.case, part.run
    step = max(SCORES_AT_ONCE // (len(part.groups) * case.heads // case.kv_heads * run.keys), 1)
    for start in range(0, len(part.rows), step):
        stop = min(start + step, len(part.rows))
        first, last = (visible_keys(case, run, part.rows[index]) for index in (start, stop - 1))
        begin = min(first.start, run.keys - 1)
        yield slice(start, stop), slice(begin, max(last.stop, begin + 1))


def _attention(q: Tensor, k: Tensor, v: Tensor, block: Block, as_naive: bool) -> Tensor:
    features, scale = block.inputs.features, block.case.softmax_scale
    # A group's heads are stacked as rows, so that K and V are not copied for each.
    heads_and_rows, stacked, transposed = q.shape[1:3], q.flatten(1, 2), k.squeeze(1).mT
    if as_naive:
        scores = stacked @ transposed * scale
    else:
        scores = torch.baddbmm(q.new_empty(()), stacked, transposed, beta=0, alpha=scale)
    for feature in features:
        scores = feature.change_scores(scores.unflatten(1, heads_and_rows), block).flatten(1, 2)
    hidden = torch.finfo(q.dtype).min  # finite, so that a row with no key gives no NaN
    if (seen := block.visible()) is not None:
        # Unrecorded: softmax already gives hidden scores no gradient.
        scores.detach().unflatten(1, heads_and_rows).masked_fill_(~seen, hidden)
    scores = scores.unflatten(1, heads_and_rows)
    sees_a_key = None
    if features or block.shift < 0:
        sees_a_key = scores.detach().amax(-1, keepdim=True) > hidden
    extra = [score for each in features if (score := each.extra_score(block)) is not None]
    weights = (torch.cat([scores, *extra], -1) if extra else scores).softmax(-1)
    weights = weights[..., : scores.shape[-1]] if extra else weights
    for feature in features if as_naive else ():
        weights = feature.change_weights(weights, block)
    out: Tensor = (weights.flatten(1, 2) @ v.squeeze(1)).unflatten(1, heads_and_rows)
    return out if sees_a_key is None else out * sees_a_key
