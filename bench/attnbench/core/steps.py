"""One step of a whole model, and a case's part in it. These are stored, as results are."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class LayerKind:
    name: str
    layers: int
    cache_bytes: int  # of all of them, for the step's requests
    shape: str  # a digest, which tells apart two configs of one name


@dataclass(frozen=True, kw_only=True)
class LayerCount:
    name: str
    layers: int | None  # None if the config does not say

    def __str__(self) -> str:
        count = "" if self.layers is None else f" ({self.layers} layer{'s' * (self.layers != 1)})"
        return self.name + count


@dataclass(frozen=True, kw_only=True)
class Step:
    model: str
    workload: str
    family: str  # what it has in common with workloads of other contexts
    context: int  # the keys of its longest request
    kinds: tuple[LayerKind, ...]
    left_out: tuple[LayerCount, ...] = ()


@dataclass(frozen=True)
class Share:
    """A case stands for one kind of layer in a step."""

    step: Step
    kind: int  # its place in the step's `kinds`
