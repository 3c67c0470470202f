"""A case of the indexer. With `requests`, its lengths are those of the longest ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from attnbench.core import case
from attnbench.core.feature import Feature
from attnbench.core.lengths import Run, parse_runs, short
from attnbench.core.requests import Requests
from attnbench.core.timing import Timing
from attnbench.operators.model_axis import ModelLayers, TensorParallel
from attnbench.text.wording import counted


class PackedRequests(Requests):
    passes = ("cu_seqlens_q", "cu_seqlens_k")


class Pool(Feature):
    description = "The tokens that one key stands for. Default: 1."
    passes = ("counts",)

    def is_idle(self, case: Any) -> bool:
        return bool(case.feature(self.name) == 1)


@dataclass(frozen=True, kw_only=True)
class Case(case.Case):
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
    def runs(self) -> tuple[Run, ...]:
        notation = self.feature("requests")
        return parse_runs(notation) if notation else (Run(self.batch, self.seq_len, self.kv_len),)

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
        return [
            self.op,
            f"B{self.batch}-H{self.heads}-N{self.seq_len}-d{self.head_dim}",
            self.kv_len != self.seq_len and f"kv_len={self.kv_len}",
        ]

    def shape_words(self, *, with_lengths: bool) -> Sequence[str | bool]:
        with_lengths = with_lengths and len(self.runs) == 1
        return [
            self.op,
            with_lengths and f"N={short(self.seq_len)}",
            f"d={self.head_dim}",
            with_lengths and self.kv_len != self.seq_len and f"{short(self.kv_len)} keys",
        ]

    @property
    def size_words(self) -> Sequence[str]:
        batch = [] if self.feature("requests") else [f"batch {self.batch}"]
        return [*batch, counted(self.heads, "head")]
