"""A case of the gated delta rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from attnbench.core.feature import Feature
from attnbench.core.lengths import Run
from attnbench.core.requests import Requests
from attnbench.core.timing import Timing
from attnbench.operators.model_axis import ModelLayers, TensorParallel
from attnbench.operators.sequences import SequenceCase
from attnbench.text.wording import counted


class NewTokens(Requests):
    """A request's past is all in its state, so its count of keys does not matter."""

    passes = ("cu_seqlens",)

    def simplify(self, run: Run) -> Run:
        return run._replace(keys=run.queries)


REQUESTS = NewTokens("requests")


@dataclass(frozen=True, kw_only=True)
class Case(SequenceCase):
    op: ClassVar[str] = "gated-delta"
    known_features: ClassVar[Mapping[str, Feature]] = {
        each.name: each
        for each in (REQUESTS, ModelLayers(op), TensorParallel("tp"), Timing("timing"))
    }

    batch: int
    heads: int
    key_heads: int
    seq_len: int
    head_dim: int
    head_dim_v: int
    decay: Literal["head", "channel"] = "head"

    @property
    def choices(self) -> Mapping[str, int | str]:
        return {"d": self.head_dim, "decay": self.decay}

    @property
    def shape(self) -> Sequence[str | bool]:
        return [
            self.op,
            self.sizes_in_id,
            self.key_heads != self.heads and f"key_heads={self.key_heads}",
            self.head_dim_v != self.head_dim and f"head_dim_v={self.head_dim_v}",
            self.decay != "head" and f"decay={self.decay}",
        ]

    def shape_words(self, *, with_lengths: bool) -> Sequence[str | bool]:
        return [
            "gated delta",
            *self.sizes_in_title(with_lengths),
            self.key_heads != self.heads and counted(self.key_heads, "key head"),
            self.head_dim_v != self.head_dim and f"V {self.head_dim_v}",
            self.decay != "head" and "decay by channel",
        ]
