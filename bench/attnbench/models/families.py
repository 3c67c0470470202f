"""What each model type implies without saying so. tools/check_models.py checks every row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from . import patterns
from .config import Config


@dataclass(frozen=True)
class Family:
    """With no arguments: causal, full attention, under Llama's key names."""

    pattern: patterns.Pattern = patterns.ALL_FULL
    defaults: Mapping[str, Any] = field(default_factory=dict)
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    causal: Callable[[Config], bool] = lambda config: True
    kv_heads: Callable[[Config], int | None] = lambda config: config.optional_count(
        "num_key_value_heads"
    )
    scale: Callable[[Config], float | None] = lambda config: None
    softcap: bool = False
    sinks: bool = False
    alibi: bool = False
    mla: bool = False
    # Keys that we can read only at this value. A dot steps into a section.
    fixed: Mapping[str, Any] = field(default_factory=dict)

    def given(self, **defaults: Any) -> "Family":
        """The same family, with these values for keys that a config omits."""
        return replace(self, defaults={**self.defaults, **defaults})


def _gemma_scale(config: Config) -> float:
    return float(config.number("query_pre_attn_scalar") ** -0.5)


def _gpt2_scale(config: Config) -> float | None:
    return None if config.flag("scale_attn_weights") else 1.0


def _falcon_kv_heads(config: Config) -> int | None:
    if config.flag("new_decoder_architecture"):
        return config.optional_count("num_kv_heads")
    return 1 if config.flag("multi_query") else None


_NO_HEAD_DIM: dict[str, tuple[str, ...]] = {"head_dim": ()}
_MULTI_HEAD = _NO_HEAD_DIM | {"num_key_value_heads": ()}


def _multi_head_names(hidden_size: str, heads: str) -> dict[str, tuple[str, ...]]:
    return _MULTI_HEAD | {
        "hidden_size": (hidden_size, "hidden_size"),
        "num_attention_heads": ("num_attention_heads", heads),
    }


_LLAMA = Family()
_MISTRAL = Family(patterns.ALL_SLIDE).given(num_key_value_heads=8)
_QWEN = Family(patterns.LATE_SLIDE).given(
    num_key_value_heads=32, use_sliding_window=False, sliding_window=4096, max_window_layers=28
)
_QWEN2_VL = replace(_QWEN, names=_NO_HEAD_DIM).given(num_key_value_heads=8, max_window_layers=80)
_QWEN_HYBRID = Family(patterns.full_every("full_attention_interval", patterns.LINEAR)).given(
    num_key_value_heads=2, head_dim=256, full_attention_interval=4
)
# In Gemma 1 and 2, this key turns off is_causal but leaves the causal mask: backends disagree.
_ONE_WAY = {"use_bidirectional_attention": False}
_GEMMA2 = Family(patterns.full_every(2), scale=_gemma_scale).given(
    num_attention_heads=8,
    num_key_value_heads=4,
    num_hidden_layers=26,
    head_dim=256,
    query_pre_attn_scalar=256,
    sliding_window=4096,
)
_GPT2 = Family(
    names=_multi_head_names("n_embd", "n_head"),
    scale=_gpt2_scale,
    fixed={"scale_attn_by_inverse_layer_idx": False},
).given(scale_attn_weights=True)
_GRANITE = Family(scale=lambda config: config.number("attention_multiplier")).given(
    attention_multiplier=1.0
)
_MLA = Family(mla=True).given(
    kv_lora_rank=512, qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128
)
_BERT = Family(
    names=_MULTI_HEAD,
    causal=lambda config: config.flag("is_decoder"),
    fixed={"position_embedding_type": "absolute"},
)
_ENCODER = Family(names=_MULTI_HEAD, causal=lambda config: False)
_VIT = replace(_ENCODER, names={"num_key_value_heads": ()})
_SLIDING_WINDOW_PATTERN = patterns.full_every("sliding_window_pattern")
# A text_config often omits whatever equals the default, even the model's size.
_SIZE_7B = {"hidden_size": 4096, "num_attention_heads": 32}

FAMILIES: Mapping[str, Family] = {
    "apertus": _LLAMA,
    "arcee": _LLAMA,
    "bert": _BERT,
    "bloom": Family(names=_multi_head_names("n_embed", "n_head"), alibi=True),
    "clip_vision_model": _ENCODER,
    "cohere": _LLAMA,
    "cohere2": Family(_SLIDING_WINDOW_PATTERN).given(sliding_window=4096, sliding_window_pattern=4),
    "deepseek_v2": _MLA,
    "deepseek_v3": _MLA,
    "dinov2": _VIT,
    "distilbert": replace(_ENCODER, names=_multi_head_names("dim", "n_heads")),
    "electra": _BERT,
    "ernie4_5": _LLAMA.given(num_key_value_heads=2, head_dim=128),
    "ernie4_5_moe": _LLAMA.given(num_key_value_heads=4),
    "exaone4": Family(_SLIDING_WINDOW_PATTERN).given(
        num_key_value_heads=32, sliding_window=4096, sliding_window_pattern=4
    ),
    # Falcon adds its ALiBi before scaling, so its slopes are not the standard ones.
    "falcon": Family(
        names=_NO_HEAD_DIM | {"hidden_size": ("n_embed", "hidden_size")},
        kv_heads=_falcon_kv_heads,
        fixed={"alibi": False},
    ).given(multi_query=True),
    "gemma": Family(fixed=_ONE_WAY).given(num_key_value_heads=16, head_dim=256),
    "gemma2": replace(_GEMMA2, softcap=True, fixed=_ONE_WAY).given(attn_logit_softcapping=50.0),
    "gemma3_text": replace(
        _GEMMA2,
        pattern=_SLIDING_WINDOW_PATTERN,
        causal=lambda config: not config.flag("use_bidirectional_attention"),
        fixed={"attn_logit_softcapping": None},  # transformers would ignore it
    ).given(sliding_window_pattern=6),
    "glm": _LLAMA.given(num_key_value_heads=2, head_dim=128),
    "glm4": _LLAMA.given(num_key_value_heads=2, head_dim=128),
    "glm4_moe": _LLAMA.given(num_key_value_heads=8),
    "glm4_moe_lite": replace(
        _MLA, names={"qk_rope_head_dim": ("head_dim", "qk_rope_head_dim")}
    ).given(qk_nope_head_dim=192, v_head_dim=256),
    "gpt2": _GPT2,
    "gpt_bigcode": replace(
        _GPT2, kv_heads=lambda config: 1 if config.flag("multi_query") else None
    ).given(multi_query=True),
    "gpt_neox": Family(names=_MULTI_HEAD),
    "gpt_oss": Family(patterns.full_every(2), sinks=True).given(
        num_key_value_heads=8, head_dim=64, sliding_window=128
    ),
    "granite": _GRANITE,
    "granitemoe": _GRANITE,
    "hunyuan_v1_dense": _LLAMA,
    "hunyuan_v1_moe": _LLAMA,
    "kimi_k2": _MLA,
    "llama": _LLAMA.given(**_SIZE_7B),
    "llama4_text": Family(patterns.ROPE_CHUNKED).given(
        num_key_value_heads=8, head_dim=128, attention_chunk_size=8192, no_rope_layer_interval=4
    ),
    "minimax_m2": _LLAMA.given(num_key_value_heads=8, head_dim=128),
    "ministral": replace(_MISTRAL, pattern=patterns.LISTED_OR_ALL_SLIDE).given(sliding_window=4096),
    "ministral3": _MISTRAL.given(head_dim=128),
    "mistral": replace(_MISTRAL, pattern=patterns.LISTED_OR_ALL_SLIDE).given(
        **_SIZE_7B, num_hidden_layers=32, sliding_window=4096
    ),
    "mixtral": _MISTRAL,
    "mpt": Family(
        names=_multi_head_names("d_model", "n_heads"),
        scale=lambda config: config.section("attn_config").optional_number("softmax_scale"),
        alibi=True,
        fixed={
            "attn_config.alibi": True,
            "attn_config.alibi_bias_max": 8,
            "attn_config.attn_type": "multihead_attention",
            "attn_config.prefix_lm": False,
            "attn_config.sliding_window_size": -1,
        },
    ),
    "nemotron": _LLAMA,
    "olmo": _LLAMA,
    "olmo2": _LLAMA,
    "olmo3": Family(patterns.full_every(4)).given(sliding_window=4096),
    "olmoe": _LLAMA,
    "opt": Family(names=_MULTI_HEAD),
    "phi": _LLAMA,
    "phi3": Family(patterns.ALL_SLIDE),
    "phimoe": _MISTRAL,
    "qwen2": _QWEN,
    "qwen2_5_vl_text": _QWEN2_VL,
    "qwen2_moe": replace(_QWEN, pattern=patterns.EARLY_EVEN_SLIDE).given(num_key_value_heads=16),
    "qwen2_vl_text": _QWEN2_VL,
    "qwen3": _QWEN.given(head_dim=128),
    "qwen3_5_moe_text": _QWEN_HYBRID,
    "qwen3_5_text": _QWEN_HYBRID.given(num_key_value_heads=4),
    "qwen3_moe": replace(_QWEN, pattern=patterns.ALL_SLIDE_IF_ASKED).given(num_key_value_heads=4),
    "qwen3_next": _QWEN_HYBRID,
    "qwen3_vl_moe_text": _LLAMA.given(num_key_value_heads=16),
    "qwen3_vl_text": _LLAMA.given(num_key_value_heads=32, head_dim=128),
    "roberta": _BERT,
    "seed_oss": _LLAMA.given(num_key_value_heads=8, head_dim=128),
    "siglip_vision_model": _ENCODER,
    "smollm3": Family(patterns.NO_ROPE_SLIDE).given(
        num_key_value_heads=4, use_sliding_window=False, no_rope_layer_interval=4
    ),
    "stablelm": Family(names=_NO_HEAD_DIM).given(num_key_value_heads=32),
    "starcoder2": _MISTRAL.given(num_key_value_heads=2),
    "vit": _VIT,
    "xlm-roberta": _BERT,
    # From diffusers, where a config has a _class_name in place of a model_type.
    "FluxTransformer2DModel": replace(
        _ENCODER, names=_MULTI_HEAD | {"head_dim": ("attention_head_dim",)}
    ).given(num_attention_heads=24, head_dim=128),
}

# Multimodal models whose text_config is a plain language model, with its type if it names none.
WRAPPERS: Mapping[str, str] = {
    "gemma3": "gemma3_text",
    "kimi_k25": "kimi_k2",
    "llama4": "llama4_text",
    "llava": "llama",
    "llava_next": "llama",
    "mistral3": "mistral",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "qwen2_vl": "qwen2_vl_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
    "qwen3_vl_moe": "qwen3_vl_moe_text",
}
# These were published with the language model's keys at the top level.
FLAT_WRAPPERS = ("qwen2_5_vl", "qwen2_vl")

# Models that were published with their own code before transformers took it in, and its module.
PUBLISHED_CODE: Mapping[str, str] = {
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "kimi_k2"), "modeling_deepseek"),
    **{
        model_type: f"modeling_{model_type}"
        for model_type in ("falcon", "kimi_k25", "minimax_m2", "mpt", "phi", "phi3", "phimoe")
    },
}
