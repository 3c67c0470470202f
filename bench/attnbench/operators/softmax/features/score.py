"""A change to each score: a function with the signature of FlexAttention's `score_mod`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.core import values
from attnbench.core.feature import Probe
from attnbench.core.nodes import Mistake, Node, show, text_of
from attnbench.operators.softmax import captured
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Block, Case, Inputs, Tensor

ALIBI, BIAS = "alibi", "bias"
BIASES = (ALIBI, BIAS, captured.CAPTURED)  # they only add to the scores
_CHOICES = "alibi, bias or module:function"


class Score(Feature):
    description = f"{_CHOICES}, with the signature of FlexAttention's score_mod."
    passes = ("score_mod",)
    schema = {"type": ["string", "null"]}  # noqa: RUF012
    synonyms = ("score_mod",)

    def read(self, node: Node, folder: Path) -> str | None:
        if values.is_off(node):
            return None
        text = text_of(node, _CHOICES)
        if ":" not in text and text.lower() not in BIASES:
            raise Mistake(node.line, f"unknown score {show(node)}: use {_CHOICES}")
        return values.target(node) if ":" in text else text.lower()

    def objection(self, case: Case) -> str | None:
        is_captured = case.feature(self.name) == captured.CAPTURED
        if is_captured and not captured.has_tensor(case.feature("inputs"), "bias"):
            return "`score: captured` needs `inputs` that were captured with a bias"
        return None

    def draw(self, inputs: Inputs) -> None:
        name = inputs.case.feature(self.name)
        build = {ALIBI: _alibi, BIAS: _drawn_bias, captured.CAPTURED: _captured_bias}.get(name)
        inputs.extras["score_mod"] = build(inputs) if build else inputs.find_function(name)

    def probes(self, case: Case) -> Sequence[Probe]:
        """A function may act on large scores alone, or be lost among those of N(0,1)."""
        return [
            Probe("small scores", lambda inputs: inputs.spread(1 / 16)),
            Probe("very large scores", lambda inputs: inputs.spread(64), large_scores=True),
        ]

    def change_scores(self, scores: Tensor, block: Block) -> Tensor:
        import torch

        wide = scores.to(
            torch.promote_types(scores.dtype, torch.float32)
        )  # as flex hands them over
        changed = block.inputs.extras["score_mod"](wide, *block.indices)
        if not isinstance(changed, torch.Tensor):
            score, found = block.case.feature(self.name), type(changed).__name__
            raise TypeError(f"the score {score} must return a tensor, not {found}")
        return changed.to(scores.dtype).expand_as(scores).clamp_min(torch.finfo(scores.dtype).min)

    def try_out(self, inputs: Inputs) -> None:
        from attnbench.operators.softmax.reference import first_pair

        self.change_scores(inputs.q.new_zeros((1, 1, 1, 1)), first_pair(inputs))


def alibi_slopes(heads: int) -> list[float]:
    """The paper's: a geometric series for a power of two, and the other heads between its terms."""
    power = 1 << (heads.bit_length() - 1)
    steps = [*range(2, 2 * power + 1, 2), *range(1, 2 * (heads - power), 2)]
    return [2 ** (-4 * step / power) for step in steps]


def _alibi(inputs: Inputs) -> Callable[..., Tensor]:
    import torch

    slopes = torch.tensor(alibi_slopes(inputs.case.heads), device=inputs.q.device)
    position = inputs.query_positions()

    def alibi(score: Tensor, request: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        return score - slopes[head] * (position(request, row) - key).abs()

    return alibi


def _drawn_bias(inputs: Inputs) -> Callable[..., Tensor]:
    """A learned bias: the same for each request and in each run, with a value for every pair."""
    import torch

    case = inputs.case
    table = inputs.q.new_empty((case.heads, case.seq_len, case.kv_len))
    table.normal_(generator=torch.Generator(case.device).manual_seed(0))
    return lambda score, request, head, row, key: score + table[head, row, key]


def _captured_bias(inputs: Inputs) -> Callable[..., Tensor]:
    bias = captured.look_up("bias", inputs)

    def add_bias(score: Tensor, request: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        return score + bias(request, head, row, key)

    return add_bias
