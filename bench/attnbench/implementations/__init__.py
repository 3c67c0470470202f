"""How an `impl` name becomes something to call, and the built-in names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Algorithm = Literal["naive", "flash", "flash-v1"]


@dataclass(frozen=True, kw_only=True)
class Implementation:
    """Exactly one of `call` and `prepare` is set, as "module:function"."""

    call: str | None = None
    prepare: str | None = None
    layout: Literal["bhsd", "bshd"] = "bhsd"
    knobs: tuple[str, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    tolerance: float = 1.0
    # Whose memory traffic to model; None for a kernel that we know nothing of.
    algorithm: Algorithm | None = None

    @property
    def target(self) -> str:
        return self.call or self.prepare or ""

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]


def _flash(**kwargs: str) -> Implementation:
    return Implementation(
        call="attnkernels:flash_attention",
        knobs=("block_m", "block_n", "num_warps", "num_stages"),
        kwargs=kwargs,
        algorithm="flash",
    )


def _sdpa(backend: str | None) -> Implementation:
    return Implementation(
        prepare="attnbench.measure.worker.peers:sdpa", kwargs={"backend": backend}
    )


BUILT_IN: Mapping[str, Implementation] = {
    "flash": _flash(),
    "flash-portable": _flash(path="portable"),
    "flash-v1": Implementation(
        call="attnkernels:flash_attention_v1", knobs=("sram_kb",), algorithm="flash-v1"
    ),
    "naive": Implementation(call="attnkernels:naive_attention", algorithm="naive"),
    "sdpa": _sdpa(None),
    "sdpa-cudnn": _sdpa("cudnn"),
    "sdpa-flash": _sdpa("flash"),
    "sdpa-efficient": _sdpa("efficient"),
    "sdpa-math": _sdpa("math"),
    "flex": Implementation(prepare="attnbench.measure.worker.peers:flex"),
}
