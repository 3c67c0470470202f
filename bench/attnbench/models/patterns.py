"""Which layers of a model are full, sliding, chunked or linear, in `layer_types`' words."""

from collections.abc import Callable
from dataclasses import dataclass

from .config import Config

FULL = "full_attention"
SLIDING = "sliding_attention"
CHUNKED = "chunked_attention"
LINEAR = "linear_attention"


@dataclass(frozen=True)
class Pattern:
    """A model that mixes full layers with one other kind."""

    other: str
    is_other: Callable[[Config, int], bool]  # of a layer's index, when `layer_types` is omitted
    reads_layer_types: bool = True


def layer_kinds(config: Config, pattern: Pattern) -> list[str]:
    """The distinct kinds, in order of first appearance."""
    listed = config.get("layer_types")
    if listed is not None and not (isinstance(listed, list) and listed):
        raise config.invalid("layer_types", "a list with an entry for each layer")
    if listed and pattern.reads_layer_types:
        if any(kind not in (FULL, pattern.other) for kind in listed):
            raise config.unsupported("layer_types", f"we read only {FULL} and {pattern.other} here")
        return list(dict.fromkeys(listed))
    depth = config.count("num_hidden_layers", most=10_000) if pattern.reads_layer_types else 1
    kinds = [pattern.other if pattern.is_other(config, index) else FULL for index in range(depth)]
    if listed and any(kind != kinds[0] for kind in listed):
        raise config.unsupported("layer_types", f"this model type has only {kinds[0]} layers")
    return list(dict.fromkeys(kinds))


def full_every(period: int | str, other: str = SLIDING) -> Pattern:
    """The last layer of each period is full. A string is the key that holds the period."""

    def is_other(config: Config, index: int) -> bool:
        return (index + 1) % (config.count(period) if isinstance(period, str) else period) != 0

    return Pattern(other, is_other)


def _has_window(config: Config, index: int) -> bool:
    return config.get("sliding_window") is not None


def _uses_window(config: Config, index: int) -> bool:
    return config.flag("use_sliding_window") and _has_window(config, index)


def _slides_late(config: Config, index: int) -> bool:
    return _uses_window(config, index) and index >= config.count("max_window_layers", least=0)


def _slides_early(config: Config, index: int) -> bool:
    return (
        _uses_window(config, index)
        and index % 2 == 0
        and index < config.count("max_window_layers", least=0)
    )


def _has_rope(config: Config, index: int) -> bool:
    flags = config.get("no_rope_layers")  # despite the name, 1 marks a layer with RoPE
    if not flags:
        return (index + 1) % config.count("no_rope_layer_interval") != 0
    if not isinstance(flags, list) or index >= len(flags) or flags[index] not in (0, 1):
        raise config.invalid("no_rope_layers", "a list with a 0 or 1 for each layer")
    return bool(flags[index])


def _is_chunked(config: Config, index: int) -> bool:
    return config.get("attention_chunk_size") is not None and _has_rope(config, index)


def _slides_without_rope(config: Config, index: int) -> bool:
    return _uses_window(config, index) and not _has_rope(config, index)


ALL_FULL = Pattern(FULL, lambda config, index: False, reads_layer_types=False)
ALL_SLIDE = Pattern(SLIDING, _has_window, reads_layer_types=False)
ALL_SLIDE_IF_ASKED = Pattern(SLIDING, _uses_window, reads_layer_types=False)
LISTED_OR_ALL_SLIDE = Pattern(SLIDING, _has_window)
LATE_SLIDE = Pattern(SLIDING, _slides_late)
EARLY_EVEN_SLIDE = Pattern(SLIDING, _slides_early)
ROPE_CHUNKED = Pattern(CHUNKED, _is_chunked)
NO_ROPE_SLIDE = Pattern(SLIDING, _slides_without_rope)
