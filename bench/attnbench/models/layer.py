"""A model, as its attention kernels see it. A layer's fields are its operator's axes."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

STATE_BYTES = 4  # servers keep a recurrent state in fp32


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One kind of softmax layer."""

    op: ClassVar[str] = "softmax"

    heads: int
    kv_heads: int
    head_dim: int
    causal: bool
    window: int | None = None  # a query sees the keys less than this far away
    scale: float | None = None  # None when it is 1/sqrt(head_dim)
    softcap: float | None = None
    sinks: bool = False
    head_dim_v: int | None = None  # None when it equals head_dim
    latent: bool = False  # V is the first head_dim_v columns of K
    mask: str | None = None  # "chunked:N"
    score: str | None = None  # "alibi": standard slopes, added after scaling
    top_k: int | None = None
    # Besides its window, it has one key for each `pool` tokens, and `top_k` chooses among those.
    pool: int | None = None
    absorbed: "Layer | None" = None  # for MLA, the form that reads a cache

    @property
    def kind(self) -> str:
        if self.pool:
            return f"keys pooled by {self.pool} (upper bound)"
        limits = {"sparse": self.top_k, "sliding window": self.window, "chunked": self.mask}
        return next((name for name, limit in limits.items() if limit), "full")

    def axes(self, keys: int, *, reads_a_cache: bool) -> dict[str, Any]:
        """What it lacks is left open, so that a sweep may add it. Sparse kernels take a latent."""
        if self.absorbed and (reads_a_cache or self.top_k):
            return self.absorbed.axes(keys, reads_a_cache=True)
        own = vars(self) | {"absorbed": None, "pool": None}
        if self.pool and self.window:  # a kernel gets both as one list of keys
            pooled = min(keys // self.pool, self.top_k or keys)
            own |= {"window": None, "top_k": self.window + pooled}
        return {name: value for name, value in own.items() if value} | {"causal": self.causal}

    def cache_bytes(self, keys: int, element: int) -> int:
        """Of one request, whose keys and values take `element` bytes a number."""
        stored = self.absorbed or self
        chunk = int(self.mask.partition(":")[2]) if self.mask else None
        kept = min(keys, self.window or chunk or keys) + (keys // self.pool if self.pool else 0)
        width = stored.head_dim + (0 if stored.latent else stored.head_dim_v or stored.head_dim)
        return kept * stored.kv_heads * width * element if self.causal else 0

    def shard(self, tp: int) -> "Layer":
        heads, kv_heads = _shard(self.heads, self.kv_heads, tp)
        absorbed = self.absorbed.shard(tp) if self.absorbed else None
        return replace(self, heads=heads, kv_heads=kv_heads, absorbed=absorbed)


@dataclass(frozen=True, kw_only=True)
class DeltaLayer:
    op: ClassVar[str] = "gated-delta"
    kind: ClassVar[str] = "gated delta"

    heads: int
    key_heads: int
    head_dim: int
    head_dim_v: int
    decay: str = "head"

    def axes(self, keys: int, *, reads_a_cache: bool) -> dict[str, Any]:
        return dict(vars(self))

    def cache_bytes(self, keys: int, element: int) -> int:
        return self.heads * self.head_dim * self.head_dim_v * STATE_BYTES

    def shard(self, tp: int) -> "DeltaLayer":
        heads, key_heads = _shard(self.heads, self.key_heads, tp)
        return replace(self, heads=heads, key_heads=key_heads)


@dataclass(frozen=True, kw_only=True)
class IndexerLayer:
    op: ClassVar[str] = "indexer"
    kind: ClassVar[str] = "indexer"

    heads: int
    head_dim: int
    pool: int = 1

    def axes(self, keys: int, *, reads_a_cache: bool) -> dict[str, Any]:
        return dict(vars(self))

    def cache_bytes(self, keys: int, element: int) -> int:
        return keys // self.pool * self.head_dim * element

    def shard(self, tp: int) -> "IndexerLayer":
        """Each rank needs the same choice of keys, and computes all of it."""
        return self


AnyLayer = Layer | DeltaLayer | IndexerLayer


class Kind(NamedTuple):
    """All of a model's layers that are alike."""

    layer: AnyLayer
    layers: int
    caches: int  # fewer, where layers share one


@dataclass(frozen=True)
class Model:
    name: str
    kinds: tuple[Kind, ...]  # in order of first appearance
    left_out: tuple[tuple[str, int | None], ...] = ()  # by name, with their number if it is known
    is_counted: bool = True  # False if its config does not say how many layers it has


def _shard(heads: int, shared_heads: int, tp: int) -> tuple[int, int]:
    """One rank's share, as vLLM splits it: with more ranks than KV heads, each keeps one."""
    if tp < 1:
        raise ValueError(f"tp must be at least 1, not {tp}")
    if heads % tp:
        raise ValueError(f"tp={tp} does not divide the model's {heads} heads")
    if shared_heads % tp and tp % shared_heads:
        raise ValueError(
            f"tp={tp} must divide the model's {shared_heads} KV heads, or be a multiple of it"
        )
    return heads // tp, max(1, shared_heads // tp)
