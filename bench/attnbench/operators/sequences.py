"""What the built-in operators have in common: a batch of sequences, in heads of some size."""

from collections.abc import Mapping, Sequence
from typing import Any

from attnbench.core.axis import Axis
from attnbench.core.case import Case
from attnbench.core.feature import Point
from attnbench.core.lengths import Run, parse_runs, short
from attnbench.core.spec import Spec
from attnbench.text.wording import counted

DEFAULT_HEADS = 8
SEQ_LEN = Axis.count("Queries in a sequence; 1k is 1024.")
KV_LEN = Axis.optional_count("Keys in a sequence. Default: seq_len.")
BATCH = Axis.count("Default: 1.")
HEADS = Axis.count(f"Query heads. Default: {DEFAULT_HEADS}.")


class SequenceCase(Case):
    """With `requests`, its lengths are those of the longest ones.

    A subclass declares these as fields, among its own and in the order that reports have them.
    """

    batch: int
    heads: int
    seq_len: int
    head_dim: int

    @property
    def runs(self) -> tuple[Run, ...]:
        """The batch, as runs of requests that have the same lengths."""
        notation = self.feature("requests")
        return parse_runs(notation) if notation else (Run(self.batch, self.seq_len, self._keys),)

    @property
    def total_queries(self) -> int:
        return sum(run.requests * run.queries for run in self.runs)

    @property
    def sizes_in_id(self) -> str:
        return f"B{self.batch}-H{self.heads}-N{self.seq_len}-d{self.head_dim}"

    def sizes_in_title(self, with_lengths: bool) -> Sequence[str | bool]:
        with_lengths = with_lengths and len(self.runs) == 1
        return [
            with_lengths and f"N={short(self.seq_len)}",
            f"d={self.head_dim}",
            with_lengths and self._keys != self.seq_len and f"{short(self._keys)} keys",
        ]

    @property
    def size_words(self) -> Sequence[str]:
        batch = [] if self.feature("requests") else [f"batch {self.batch}"]
        return [*batch, counted(self.heads, "head")]

    @property
    def _keys(self) -> int:
        return int(vars(self).get("kv_len", self.seq_len))


class SequenceSpec(Spec):
    aliases: Mapping[str, str] = {"n": "seq_len", "d": "head_dim"}
    required = ("seq_len", "head_dim")
    baselines: Sequence[str] = ("naive", "reference")
    baseline_title = "naive"

    def resolve(self, point: Point) -> dict[str, Any]:
        sizes = {"batch": point.get("batch", 1), "heads": point.get("heads", DEFAULT_HEADS)}
        if "kv_len" in self.axes:
            sizes["kv_len"] = point.get("kv_len") or point["seq_len"]
        return sizes | {name: point[name] for name in self.required}
