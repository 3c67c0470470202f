"""What a feature of softmax may also define. Each method's default leaves the case as it is.

Sweeps are read without torch, so a feature imports it only within the methods that get tensors.
It takes the types for its annotations from here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from attnbench.core import feature
from attnbench.core.feature import Probe

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench.core.ruler import Arguments
    from attnbench.operators.softmax.case import Case
    from attnbench.operators.softmax.cost import Sizes
    from attnbench.operators.softmax.inputs import Inputs
    from attnbench.operators.softmax.layouts import Layout
    from attnbench.operators.softmax.reference import Block

__all__ = ["Arguments", "Block", "Case", "Feature", "Inputs", "Layout", "Sizes", "Tensor"]


class Feature(feature.Feature):
    learned: ClassVar[tuple[str, ...]] = ()  # its tensors of shape (heads,) that get a gradient

    # --- Its cost

    def resize(self, case: Case, sizes: Sizes) -> Sizes:
        return sizes

    # --- Its tensors

    def draw(self, inputs: Inputs) -> None:
        """Adds its own values to `inputs.extras`, which the function gets as keywords."""

    def timed_probe(self, case: Case) -> Probe | None:
        """Shapes the inputs that are timed."""
        return None

    def probes(self, case: Case) -> Sequence[Probe]:
        """Inputs on which a kernel that ignores this feature is wrong, if N(0,1) might not do."""
        return ()

    def settle(self, inputs: Inputs) -> None:
        """The last change to the values, after a probe has shaped them."""

    def try_out(self, inputs: Inputs) -> None:
        """Calls a user's function once, so that its mistakes are not taken for the kernel's."""

    def place(self, arguments: Arguments, inputs: Inputs, layout: Layout) -> None:
        """Changes the tensors into the form in which the function gets them."""

    def link(self, arguments: Arguments, case: Case) -> None:
        """Adds views of other arguments, which a copy of the arguments would lose."""

    # --- Its part in the reference

    def load(self, name: str, stored: Tensor, inputs: Inputs) -> Tensor:
        """What the stored values of q, k or v stand for."""
        return stored

    def change_scores(self, scores: Tensor, block: Block) -> Tensor:
        return scores

    def visible(self, block: Block) -> Tensor | None:
        return None

    def extra_score(self, block: Block) -> Tensor | None:
        """One more column for the softmax, with no value."""
        return None

    def change_weights(self, weights: Tensor, block: Block) -> Tensor:
        """How plain attention in the case's own precision would round them."""
        return weights
