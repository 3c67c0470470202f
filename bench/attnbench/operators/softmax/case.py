"""A case of softmax attention."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from attnbench.core.case import DType
from attnbench.core.lengths import short
from attnbench.operators.sequences import SequenceCase
from attnbench.operators.softmax.features import FEATURES
from attnbench.operators.softmax.features.base import Feature
from attnbench.text.wording import counted


@dataclass(frozen=True, kw_only=True)
class Case(SequenceCase):
    """A user's `prepare` function receives one, so its fields are public."""

    op: ClassVar[str] = "softmax"
    known_features: ClassVar[Mapping[str, Feature]] = FEATURES

    batch: int
    heads: int
    kv_heads: int
    seq_len: int  # of the longest request, if they differ
    kv_len: int
    head_dim: int
    causal: bool = False
    window: int | None = None

    @property
    def active_features(self) -> Sequence[Feature]:
        return [feature for feature in FEATURES.values() if feature.is_on(self)]

    @property
    def reach(self) -> tuple[int | None, int | None]:
        """How many keys before and after its own position a query may see. None is all."""
        side = None if self.window is None else self.window - 1
        return side, 0 if self.causal else side

    @property
    def value_dim(self) -> int:
        return int(self.feature("head_dim_v") or self.head_dim)

    @property
    def has_deepseeks_cache(self) -> bool:
        """One latent head of 576 columns, whose first 512 are V."""
        shape = self.head_dim, self.value_dim, self.kv_heads
        return bool(self.feature("latent")) and shape == (576, 512, 1)

    @property
    def softmax_scale(self) -> float:
        return float(self.feature("scale") or self.head_dim**-0.5)

    @property
    def output_dtype(self) -> DType:
        return "bf16" if self.dtype == "fp8" else self.dtype

    @property
    def choices(self) -> Mapping[str, int | str]:
        return {"d": self.head_dim, "causal": self.causal}

    @property
    def shape(self) -> Sequence[str | bool]:
        return [
            self.sizes_in_id,
            self.kv_heads != self.heads and f"kv_heads={self.kv_heads}",
            self.kv_len != self.seq_len and f"kv_len={self.kv_len}",
            self.causal and "causal",
            self.window is not None and f"window={self.window}",
        ]

    def shape_words(self, *, with_lengths: bool) -> Sequence[str | bool]:
        return [
            *self.sizes_in_title(with_lengths),
            self.kv_heads != self.heads and counted(self.kv_heads, "KV head"),
            self.causal and "causal",
            self.window is not None and f"window {short(self.window)}",
        ]
