"""Turn a config's keys into attention layers."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from .config import Config
from .families import FAMILIES, FLAT_WRAPPERS, WRAPPERS, Family
from .layer import AnyLayer, Kind, Layer, Model
from .patterns import (
    CHUNKED,
    DEPTH,
    FULL,
    INDEXED,
    LINEAR,
    MLP,
    POOLED,
    POOLED_AND_INDEXED,
    SLIDING,
    layer_kinds,
)
from .refusals import refuse_custom_code, refuse_features, refuse_variants
from .sparse import pool_of

_DEPTH_KEYS = (DEPTH, "depth", "conf_num_hidden_layers", "vt_num_hidden_layers")
_PREDICTION_KEYS = (
    "num_nextn_predict_layers",
    "mtp_num_hidden_layers",
    "num_mtp_layers",
    "num_mtp_modules",
)


def read_config(name: str, values: Mapping[str, Any]) -> Model:
    config, family = _identify(Config(values))
    depth = {DEPTH: family.depth(replace(config, defaults=family.defaults))} if family.depth else {}
    config = replace(config, defaults={**family.defaults, **depth}, names=family.names)
    refuse_variants(config, family)
    listed = layer_kinds(config, family.pattern)
    kinds = listed or [family.pattern.kind_at(config, 0)]
    if family.ends_full:
        kinds[-1] = FULL
    sharing = config.count("num_kv_shared_layers", 0) if config.get("num_kv_shared_layers") else 0
    found = [
        (layer, index < len(kinds) - sharing)
        for index, kind in enumerate(kinds)
        for layer in _layers_at(config, family, index, kind)
    ]
    counts, caches = Counter(layer for layer, _ in found), Counter(found)
    known = [
        Kind(each, n, caches[each, True]) for each, n in counts.items() if not isinstance(each, str)
    ]
    unknown = [(each, n) for each, n in counts.items() if isinstance(each, str)]
    if not known:
        raise config.unsupported("layer_types", "no layer has attention that we can describe")
    beside = _beside_the_layers(Config(values), config)
    return Model(name, tuple(known), (*unknown, *beside), is_counted=listed is not None)


def _layers_at(config: Config, family: Family, index: int, kind: str) -> Iterator[AnyLayer | str]:
    """The calls that one layer makes. A string names one that no operator describes."""
    if family.at_layer:
        config = family.at_layer(config, index, kind)
    if kind in (LINEAR, MLP):
        yield from [family.linear(config)] if kind == LINEAR else []
        return
    layer = _mla_layer(config, family) if family.mla else _full_layer(config, family)
    layer = _restrict(layer, kind, config, family)
    if kind not in (INDEXED, POOLED_AND_INDEXED) or not family.choice:
        yield layer
        return
    if not layer.causal:
        raise config.unsupported("is_causal", "an indexer is always causal")
    top_k, indexer = family.choice(config, index)
    absorbed = layer.absorbed and replace(layer.absorbed, top_k=top_k)
    yield replace(layer, top_k=top_k, absorbed=absorbed)
    yield from [indexer, "top-k selection"] if indexer else []


def _beside_the_layers(whole: Config, text: Config) -> Iterator[tuple[str, int | None]]:
    """A multimodal model has a tower for images unless its config says null."""
    implied: dict[str, Any] = {"vision_config": {}} if whole.get("model_type") in WRAPPERS else {}
    for key, name in {"vision_config": "vision", "audio_config": "audio"}.items():
        if isinstance(tower := replace(whole, defaults=implied).get(key), dict):
            yield name, next((n for n in map(tower.get, _DEPTH_KEYS) if type(n) is int), None)
    if key := next(filter(text.get, _PREDICTION_KEYS), ""):
        yield "multi-token prediction", text.count(key)


def _identify(config: Config, implied_type: str | None = None) -> tuple[Config, Family]:
    """The part of the config that describes the (language) model, and its family."""
    refuse_features(config)
    from_diffusers = config.get("_class_name") and not config.get("model_type")
    key = "_class_name" if from_diffusers else "model_type"
    model_type = config.get(key) or implied_type
    if not isinstance(model_type, str):
        raise config.invalid(key, 'the name of a model type, such as "llama"')
    if model_type not in FAMILIES and model_type not in WRAPPERS:
        raise config.unsupported(key, "we do not know how this type of model attends")
    refuse_custom_code(config, model_type)
    if model_type in FAMILIES:
        return config, FAMILIES[model_type]
    if config.get("text_config") is not None and implied_type is None:
        if config.get("is_causal") is False:
            raise config.unsupported("is_causal", "we read it only inside text_config")
        return _identify(config.section("text_config"), WRAPPERS[model_type])
    # Some text_configs repeat their parent's type.
    if model_type in FLAT_WRAPPERS or WRAPPERS[model_type] == implied_type:
        return config, FAMILIES[WRAPPERS[model_type]]
    raise config.invalid("text_config", "the config of the language model")


def _full_layer(config: Config, family: Family) -> Layer:
    heads = config.count("num_attention_heads")
    kv_heads = family.kv_heads(config) or heads
    if heads % kv_heads:
        raise config.invalid("num_attention_heads", f"a multiple of the {kv_heads} KV heads")
    head_dim = config.optional_count("head_dim")
    if head_dim is None:
        head_dim, remainder = divmod(config.count("hidden_size"), heads)
        if remainder:
            raise config.invalid("hidden_size", f"a multiple of the {heads} heads")
    return Layer(
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        causal=_is_causal(config, family),
        scale=_unless_default(family.scale(config), head_dim),
        softcap=config.optional_number("attn_logit_softcapping") if family.softcap else None,
        sinks=family.sinks,
        latent=family.latent,
        score="alibi" if family.alibi else None,
    )


def _mla_layer(config: Config, family: Family) -> Layer:
    heads = config.count("num_attention_heads")
    causal = _is_causal(config, family)
    rope_dim = config.count("qk_rope_head_dim", least=0)
    head_dim = config.count("qk_nope_head_dim") + rope_dim
    head_dim_v = config.count("v_head_dim")
    rank = config.count("kv_lora_rank")
    scale = (_yarn_mscale(config) if family.yarn else 1) ** 2 / math.sqrt(head_dim)
    return Layer(
        heads=heads,
        kv_heads=heads,
        head_dim=head_dim,
        head_dim_v=None if head_dim_v == head_dim else head_dim_v,
        causal=causal,
        scale=_unless_default(scale, head_dim),
        absorbed=Layer(
            heads=heads,
            kv_heads=1,
            head_dim=rank + rope_dim,
            head_dim_v=rank if rope_dim else None,
            latent=True,
            causal=causal,
            scale=_unless_default(scale, rank + rope_dim),
        ),
    )


def _yarn_mscale(config: Config) -> float:
    """What YaRN multiplies both Q and K by. MLA folds it into the softmax scale."""
    rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    rope_type = rope.get("rope_type") or rope.get("type")
    if rope_type in (None, "default") or not rope.get("mscale_all_dim"):
        return 1.0
    return 1 + 0.1 * rope.number("mscale_all_dim") * math.log(max(1, rope.number("factor")))


def _is_causal(config: Config, family: Family) -> bool:
    causal = family.causal(config)
    if config.get("is_causal") is None or config.flag("is_causal") == causal:
        return causal
    if not causal or family.alibi:
        raise config.unsupported("is_causal", "this model type does not honour it")
    return False  # a decoder that was retrained to embed text


def _unless_default(scale: float | None, head_dim: int) -> float | None:
    return None if scale is None or math.isclose(scale, head_dim**-0.5) else scale


def _restrict(full: Layer, kind: str, config: Config, family: Family) -> Layer:
    if kind in (FULL, INDEXED):
        return full
    if not full.causal and (kind != SLIDING or family.causal(config)):
        raise config.unsupported("is_causal", "this model type's windows and chunks have one side")
    if kind == CHUNKED:
        return replace(full, mask=f"chunked:{config.count('attention_chunk_size')}")
    if config.get("use_sliding_window") is False:
        raise config.unsupported("use_sliding_window", "yet other keys say that some layers slide")
    pool = pool_of(config, kind) if kind in (POOLED, POOLED_AND_INDEXED) else None
    return replace(full, window=family.window(config), pool=pool)
