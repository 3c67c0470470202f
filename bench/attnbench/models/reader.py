"""Turn a config's keys into attention layers."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .config import Config
from .families import FAMILIES, FLAT_WRAPPERS, WRAPPERS, Family
from .layer import Layer
from .patterns import CHUNKED, FULL, LINEAR, layer_kinds
from .refusals import refuse_custom_code, refuse_features, refuse_variants


def read_layers(values: Mapping[str, Any]) -> tuple[Layer, ...]:
    config, family = _identify(Config(values))
    config = replace(config, defaults=family.defaults, names=family.names)
    refuse_variants(config, family)
    full = _mla_layer(config, family) if family.mla else _full_layer(config, family)
    # Linear attention has no softmax: like the MLP, it never reaches an attention kernel.
    kinds = [kind for kind in layer_kinds(config, family.pattern) if kind != LINEAR]
    if not kinds:
        raise config.unsupported("layer_types", "every layer is linear attention")
    return tuple(_restrict(full, kind, config) for kind in kinds)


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
        score="alibi" if family.alibi else None,
    )


def _mla_layer(config: Config, family: Family) -> Layer:
    heads = config.count("num_attention_heads")
    causal = _is_causal(config, family)
    rope_dim = config.count("qk_rope_head_dim")
    head_dim = config.count("qk_nope_head_dim") + rope_dim
    head_dim_v = config.count("v_head_dim")
    rank = config.count("kv_lora_rank")
    scale = _yarn_mscale(config) ** 2 / math.sqrt(head_dim)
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
            head_dim_v=rank,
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


def _restrict(full: Layer, kind: str, config: Config) -> Layer:
    if kind == FULL:
        return full
    key = "attention_chunk_size" if kind == CHUNKED else "sliding_window"
    if not full.causal:
        raise config.unsupported(key, "we do not read two-sided windows or chunks")
    if kind == CHUNKED:
        return replace(full, mask=f"chunked:{config.count(key)}")
    if config.get("use_sliding_window") is False:
        raise config.unsupported("use_sliding_window", "yet other keys say that some layers slide")
    return replace(full, window=config.count(key))
