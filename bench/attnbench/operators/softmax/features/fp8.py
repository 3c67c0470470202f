"""FP8 (e4m3) with one scale a tensor: for K and V by `kv_dtype`, and for Q too by `dtype`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.core import values
from attnbench.core.case import ELEMENT_BYTES
from attnbench.core.nodes import Node, Scalar
from attnbench.operators.softmax.features.base import Feature

if TYPE_CHECKING:
    from attnbench.operators.softmax.features.base import (
        Arguments,
        Block,
        Case,
        Inputs,
        Layout,
        Sizes,
        Tensor,
    )

# What each tensor's largest value is stored as. They differ, so that a swapped scale shows.
STORED_MAXIMA = {"q": 112.0, "k": 448.0, "v": 224.0}


class Fp8(Feature):
    description = "fp8 for an e4m3 KV cache under wider queries. Default: dtype."
    schema = {"enum": [*values.DTYPES, "auto", None]}  # noqa: RUF012
    synonyms = ("fp8", "dtype")

    def read(self, node: Node, folder: Path) -> str | None:
        is_auto = isinstance(node, Scalar) and node.text == "auto"  # vLLM's word for the default
        return None if is_auto or values.is_off(node) else values.dtype(node)

    def is_idle(self, case: Case) -> bool:
        return bool(case.feature(self.name) == case.dtype)

    def is_on(self, case: Case) -> bool:
        return case.dtype == "fp8" or super().is_on(case)

    def objection(self, case: Case) -> str | None:
        if case.feature(self.name) not in (None, "fp8"):
            return f"kv_dtype is either fp8 or the same as dtype ({case.dtype})"
        return None if case.pass_ == "forward" else "FP8 has no backward pass"

    def title(self, value: str) -> str:
        return f"{value} cache"

    def resize(self, case: Case, sizes: Sizes) -> Sizes:
        element = ELEMENT_BYTES[case.dtype]
        return replace(sizes, k=sizes.k // element, v=sizes.v // element)

    def keywords(self, case: Case) -> Sequence[str]:
        return [f"{name}_scale" for name in _quantised(case)]

    def settle(self, inputs: Inputs) -> None:
        """Every wider type holds e4m3's values exactly, so the inputs keep their type."""
        import torch

        for name in _quantised(inputs.case):
            if (tensor := getattr(inputs, name)) is None:  # a latent V is stored as K is
                inputs.extras["v_scale"] = inputs.extras["k_scale"].clone()
                continue
            largest = torch.linalg.vector_norm(tensor, torch.inf).float()
            scale = inputs.extras[f"{name}_scale"] = largest.clamp_min(1e-6) / STORED_MAXIMA[name]
            tensor.copy_(tensor.div_(scale).clamp_(-448, 448).to(torch.float8_e4m3fn))

    def place(self, arguments: Arguments, inputs: Inputs, layout: Layout) -> None:
        import torch

        for name in arguments.keys() & _quantised(inputs.case):
            arguments[name] = arguments[name].to(torch.float8_e4m3fn)

    def load(self, name: str, stored: Tensor, inputs: Inputs) -> Tensor:
        return (
            stored * inputs.extras[f"{name}_scale"] if name in _quantised(inputs.case) else stored
        )

    def change_weights(self, weights: Tensor, block: Block) -> Tensor:
        """FP8 tensor cores take the weights in FP8 too."""
        import torch

        if block.case.dtype != "fp8":
            return weights
        step = weights.amax(-1, keepdim=True).clamp_min(1e-30) / 256
        return (weights / step).to(torch.float8_e4m3fn).to(weights.dtype) * step


def _quantised(case: Case) -> tuple[str, ...]:
    return ("q", "k", "v") if case.dtype == "fp8" else ("k", "v")
