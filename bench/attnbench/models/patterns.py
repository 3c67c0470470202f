"""The kind of each of a model's layers, in the words of `layer_types`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .config import Config

FULL = "full_attention"
SLIDING = "sliding_attention"
CHUNKED = "chunked_attention"
LINEAR = "linear_attention"
INDEXED = "indexed_attention"
POOLED_AND_INDEXED = "compressed_sparse_attention"
POOLED = "heavily_compressed_attention"
MLP = "mlp"

DEPTH = "num_hidden_layers"
MOST_LAYERS = 10_000
_SPELLINGS = {
    "attention": FULL,
    "mamba": LINEAR,
    "moe": MLP,
    **dict.fromkeys(
        ("deepseek_sparse_attention", "qwen_sparse_attention", "minimax_m3_sparse"), INDEXED
    ),
}


@dataclass(frozen=True)
class Pattern:
    kinds: tuple[str, ...]  # that this type of model may have
    kind_at: Callable[[Config, int], str]  # of a layer's index, if the config lists none
    reads_layer_types: bool = True
    # Other keys that list the layers, each with what its entries mean. A dot steps into a section.
    listings: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)


def layer_kinds(config: Config, pattern: Pattern) -> list[str] | None:
    """None if they are all alike, and the config does not say how many there are."""
    listed = _listed(config, pattern)
    if listed and pattern.reads_layer_types:
        return listed[: config.optional_count(DEPTH) if DEPTH in config.values else None]
    if listed and set(listed) != {only := pattern.kind_at(config, 0)}:
        raise config.unsupported("layer_types", f"this model type has only {only} layers")
    if config.get(DEPTH) is None and not pattern.reads_layer_types:
        return listed
    return [pattern.kind_at(config, at) for at in range(config.count(DEPTH, most=MOST_LAYERS))]


def _listed(config: Config, pattern: Pattern) -> list[str] | None:
    words = {kind: kind for kind in pattern.kinds}
    if INDEXED in words:  # which checkpoints call full, if the model has no full layers
        words.setdefault(FULL, INDEXED)
    words |= {old: words[new] for old, new in _SPELLINGS.items() if new in words}
    for dotted_key, meanings in {"layer_types": words, **pattern.listings}.items():
        holder, key = config.holder_of(dotted_key)
        if (entries := holder.get(key)) is None:
            continue
        if not isinstance(entries, list | str) or not 0 < len(entries) <= MOST_LAYERS:
            raise holder.invalid(key, "a list with an entry for each layer")
        if any(not isinstance(each, str | int) or each not in meanings for each in entries):
            raise holder.unsupported(key, f"we read only {', '.join(pattern.kinds)} here")
        return [meanings[each] for each in entries]
    return None


def mix(other: str, is_other: Callable[[Config, int], bool], rest: str = FULL) -> Pattern:
    return Pattern((rest, other), lambda config, at: other if is_other(config, at) else rest)


def full_every(period: int | str, other: str = SLIDING, rest: str = FULL) -> Pattern:
    """The last layer of each period is full. A string is the key that holds the period."""

    def is_other(config: Config, index: int) -> bool:
        return (index + 1) % (config.count(period) if isinstance(period, str) else period) != 0

    return mix(other, is_other, rest)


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


def _is_linear_in_kimi(config: Config, index: int) -> bool:
    section = config.section("linear_attn_config")
    if (numbers := section.get("kda_layers")) is None:
        return not index or index % 4 != 0
    if not isinstance(numbers, list):
        raise section.invalid("kda_layers", "a list of layers, counted from 1")
    return index + 1 in numbers


def _is_linear_in_olmo(config: Config, index: int) -> bool:
    return (index + 1) % min(config.count(DEPTH), 4) != 0


def _must_be_listed(config: Config, index: int) -> str:
    raise config.invalid("layers_block_type", "a list with an entry for each layer")


ALL_FULL = Pattern((FULL,), lambda config, index: FULL, reads_layer_types=False)
ALL_INDEXED = Pattern((INDEXED,), lambda config, index: INDEXED)
LISTED_OR_ALL_SLIDE = mix(SLIDING, _has_window)
ALL_SLIDE = replace(LISTED_OR_ALL_SLIDE, reads_layer_types=False)
ALL_SLIDE_IF_ASKED = replace(mix(SLIDING, _uses_window), reads_layer_types=False)
LATE_SLIDE = mix(SLIDING, _slides_late)
EARLY_EVEN_SLIDE = mix(SLIDING, _slides_early)
ROPE_CHUNKED = mix(CHUNKED, _is_chunked)
NO_ROPE_SLIDE = mix(SLIDING, _slides_without_rope)
MODERNBERT = mix(SLIDING, lambda config, at: at % config.count("global_attn_every_n_layers") != 0)
KIMI_LINEAR = mix(LINEAR, _is_linear_in_kimi)
OLMO_HYBRID = mix(LINEAR, _is_linear_in_olmo)
MINIMAX = mix(LINEAR, lambda config, at: at % 2 == 1)
MINIMAX_M3 = Pattern(
    (FULL, INDEXED),
    ALL_FULL.kind_at,
    listings={"sparse_attention_config.sparse_attention_freq": {0: FULL, 1: INDEXED}},
)
NEMOTRON_H = Pattern(
    (FULL, LINEAR, MLP),
    _must_be_listed,
    listings={"hybrid_override_pattern": {"*": FULL, "M": LINEAR, "-": MLP, "E": MLP}},
)
DEEPSEEK_V4 = Pattern(
    (SLIDING, POOLED_AND_INDEXED, POOLED),
    lambda config, at: POOLED_AND_INDEXED if at > 1 and at % 2 else POOLED,
    listings={"compress_ratios": {0: SLIDING, 4: POOLED_AND_INDEXED, 128: POOLED}},
)
