"""A model, as its attention kernel sees it."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One kind of attention layer."""

    heads: int
    kv_heads: int
    head_dim: int
    causal: bool
    window: int | None = None  # a query sees its last `window` keys, itself included
    scale: float | None = None  # None when it is 1/sqrt(head_dim)
    softcap: float | None = None
    sinks: bool = False
    head_dim_v: int | None = None  # None when it equals head_dim
    latent: bool = False  # V is the first head_dim_v columns of K
    mask: str | None = None  # "chunked:N"
    score: str | None = None  # "alibi": standard slopes, added after scaling
    absorbed: "Layer | None" = None  # for MLA, the form that reads a cache

    def shard(self, tp: int) -> "Layer":
        """One rank's share, as vLLM splits it: with more ranks than KV heads, each keeps one."""
        if tp < 1:
            raise ValueError(f"tp must be at least 1, not {tp}")
        if self.heads % tp:
            raise ValueError(f"tp={tp} does not divide the model's {self.heads} heads")
        if self.kv_heads % tp and tp % self.kv_heads:
            raise ValueError(
                f"tp={tp} must divide the model's {self.kv_heads} KV heads, or be a multiple of it"
            )
        return replace(
            self,
            heads=self.heads // tp,
            kv_heads=max(1, self.kv_heads // tp),
            absorbed=self.absorbed.shard(tp) if self.absorbed else None,
        )


@dataclass(frozen=True)
class Model:
    name: str
    layers: tuple[Layer, ...]  # distinct kinds, in order of first appearance
