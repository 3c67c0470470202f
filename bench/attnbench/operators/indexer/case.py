"""A case of the indexer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from attnbench.core.feature import Feature
from attnbench.core.lengths import Run
from attnbench.core.requests import Requests
from attnbench.core.timing import Timing
from attnbench.operators.model_axis import ModelLayers, TensorParallel
from attnbench.operators.sequences import SequenceCase


class PackedRequests(Requests):
    passes = ("cu_seqlens_q", "cu_seqlens_k")


class Pool(Feature):
    description = "The tokens that one key stands for. Default: 1."
    passes = ("counts",)

    def is_idle(self, case: Any) -> bool:
        return bool(case.feature(self.name) == 1)


@dataclass(frozen=True, kw_only=True)
class Case(SequenceCase):
    op: ClassVar[str] = "indexer"
    known_features: ClassVar[Mapping[str, Feature]] = {
        each.name: each
        for each in (
            *(PackedRequests("requests"), ModelLayers(op), TensorParallel("tp")),
            *(Pool("pool"), Timing("timing")),
        )
    }

    batch: int
    heads: int
    seq_len: int
    kv_len: int
    head_dim: int

    @property
    def tokens_a_key(self) -> int:
        return int(self.feature("pool") or 1)

    @property
    def stored_runs(self) -> tuple[Run, ...]:
        """With keys in place of tokens. A key that still lacks tokens is stored, but unseen."""
        return tuple(run._replace(keys=-(-run.keys // self.tokens_a_key)) for run in self.runs)

    @property
    def most_keys(self) -> int:
        return -(-self.kv_len // self.tokens_a_key)

    @property
    def choices(self) -> Mapping[str, int | str]:
        return {"d": self.head_dim}

    @property
    def shape(self) -> Sequence[str | bool]:
        return [self.op, self.sizes_in_id, self.kv_len != self.seq_len and f"kv_len={self.kv_len}"]

    def shape_words(self, *, with_lengths: bool) -> Sequence[str | bool]:
        return [self.op, *self.sizes_in_title(with_lengths)]
