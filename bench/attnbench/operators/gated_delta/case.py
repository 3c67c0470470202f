"""A case of the gated delta rule. With `requests`, `seq_len` is that of the longest one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from attnbench.core import case
from attnbench.core.feature import Feature
from attnbench.core.lengths import Run, parse_runs, short
from attnbench.core.requests import Requests
from attnbench.core.timing import Timing
from attnbench.operators.model_axis import ModelLayers, TensorParallel
from attnbench.text.wording import counted


class NewTokens(Requests):
    """A request's past is all in its state, so its count of keys does not matter."""

    passes = ("cu_seqlens",)

    def simplify(self, run: Run) -> Run:
        return run._replace(keys=run.queries)


REQUESTS = NewTokens("requests")


@dataclass(frozen=True, kw_only=True)
class Case(case.Case):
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
    def runs(self) -> tuple[Run, ...]:
        notation = self.feature("requests")
        return parse_runs(notation) if notation else (Run(self.batch, self.seq_len, self.seq_len),)

    @property
    def tokens(self) -> int:
        return sum(run.requests * run.queries for run in self.runs)

    @property
    def choices(self) -> Mapping[str, int | str]:
        return {"d": self.head_dim, "decay": self.decay}

    @property
    def shape(self) -> Sequence[str | bool]:
        return [
            self.op,
            f"B{self.batch}-H{self.heads}-N{self.seq_len}-d{self.head_dim}",
            self.key_heads != self.heads and f"key_heads={self.key_heads}",
            self.head_dim_v != self.head_dim and f"head_dim_v={self.head_dim_v}",
            self.decay != "head" and f"decay={self.decay}",
        ]

    def shape_words(self, *, with_lengths: bool) -> Sequence[str | bool]:
        return [
            "gated delta",
            with_lengths and len(self.runs) == 1 and f"N={short(self.seq_len)}",
            f"d={self.head_dim}",
            self.key_heads != self.heads and counted(self.key_heads, "key head"),
            self.head_dim_v != self.head_dim and f"V {self.head_dim_v}",
            self.decay != "head" and "decay by channel",
        ]

    @property
    def size_words(self) -> Sequence[str]:
        batch = [] if self.feature("requests") else [f"batch {self.batch}"]
        return [*batch, counted(self.heads, "head")]
