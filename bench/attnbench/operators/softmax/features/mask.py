"""Which keys a query sees: a function with the signature of FlexAttention's `mask_mod`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.core import values
from attnbench.core.feature import Probe
from attnbench.core.nodes import Mistake, Node, Scalar, fold, show, text_of
from attnbench.operators.softmax import captured
from attnbench.operators.softmax.built_in_masks import BUILT_IN_MASKS, CHUNKED, PREFIX_LM
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import Block, Case, Inputs, Tensor

_CHOICES = f"{', '.join(f'{name}:N' for name in BUILT_IN_MASKS)} or module:function"


class Mask(Feature):
    description = f"{_CHOICES}, with the signature of FlexAttention's mask_mod."
    passes = ("mask_mod",)
    schema = {"type": ["string", "null"]}  # noqa: RUF012
    synonyms = ("mask_mod",)

    def read(self, node: Node, folder: Path) -> str | None:
        if values.is_off(node):
            return None
        kind, _, size = text_of(node, _CHOICES).partition(":")
        if fold(kind) == captured.CAPTURED and not size:
            return captured.CAPTURED
        is_sized = size.strip()[:1].isdigit()
        for built_in in BUILT_IN_MASKS:
            if fold(kind) == fold(built_in) and is_sized:
                return f"{built_in}:{values.count(Scalar(node.line, size))}"
        if is_sized or not size:
            raise Mistake(node.line, f"unknown mask {show(node)}: use {_CHOICES}")
        return values.target(node)

    def objection(self, case: Case) -> str | None:
        if case.causal and built_in_size(case, PREFIX_LM):
            return "prefix-lm is causal after its prefix, and `causal: true` would hide the prefix"
        is_captured = case.feature(self.name) == captured.CAPTURED
        if is_captured and not captured.has_tensor(case.feature("inputs"), "mask"):
            return "`mask: captured` needs `inputs` that were captured with a mask"
        return None

    def draw(self, inputs: Inputs) -> None:
        name = inputs.case.feature(self.name)
        kind, _, size = name.partition(":")
        if name == captured.CAPTURED:
            inputs.extras["mask_mod"] = captured.look_up("mask", inputs)
        elif size.isdigit():
            inputs.extras["mask_mod"] = BUILT_IN_MASKS[kind](inputs, int(size))
        else:
            inputs.extras["mask_mod"] = inputs.find_function(name)

    def probes(self, case: Case) -> Sequence[Probe]:
        return [Probe("a high score that the mask hides", _lead_a_hidden_key, every_value=True)]

    def visible(self, block: Block) -> Tensor:
        import torch

        seen = block.inputs.extras["mask_mod"](*block.indices)
        if not isinstance(seen, torch.Tensor) or seen.dtype != torch.bool:
            found = getattr(seen, "dtype", type(seen).__name__)
            mask = block.case.feature(self.name)
            raise TypeError(f"the mask {mask} must return a tensor of booleans, not {found}")
        return seen

    def try_out(self, inputs: Inputs) -> None:
        from attnbench.operators.softmax.reference import first_pair

        self.visible(first_pair(inputs))


def built_in_size(case: Case, kind: str) -> int | None:
    """The N of the case's mask, if that is `kind:N`."""
    name, _, size = (case.feature("mask") or "").partition(":")
    return int(size) if name == kind and size.isdigit() else None


def must_evaluate_mask(case: Case) -> bool:
    """Whether no arithmetic gives the pairs that it lets through."""
    is_regular = built_in_size(case, PREFIX_LM) or built_in_size(case, CHUNKED)
    return bool(case.feature("mask") and not is_regular)


def narrow_by_mask(case: Case, position: int, keys: range) -> range:
    """Of these keys, those that a regular mask lets the query at this position see."""
    first, stop = keys.start, keys.stop
    if prefix := built_in_size(case, PREFIX_LM):
        stop = max(prefix, position + 1)
    elif chunk := built_in_size(case, CHUNKED):
        first = position // chunk * chunk
        stop = first + chunk
    return range(max(first, keys.start), min(stop, keys.stop))


def _lead_a_hidden_key(inputs: Inputs) -> None:
    """Among N(0,1) scores, a mask that hides few pairs makes no difference that shows."""
    from attnbench.operators.softmax.visibility import find_hidden_pair

    if found := find_hidden_pair(inputs):
        query, key = found
        queries, keys = inputs.reserve(0)
        inputs.lead(queries[query], keys[key], 30)
