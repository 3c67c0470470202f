"""What each model type implies without saying so. tools/check_models.py checks every row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from . import linear, patterns, sparse
from .config import Config
from .layer import DeltaLayer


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
    window: Callable[[Config], int] = lambda config: config.count("sliding_window")
    softcap: bool = False
    sinks: bool = False
    alibi: bool = False
    mla: bool = False
    latent: bool = False  # its keys are its values
    yarn: bool = True  # whether its MLA folds YaRN's factor into the scale
    linear: Callable[[Config], DeltaLayer | str] = linear.gated_delta
    choice: Callable[[Config, int], sparse.Choice] | None = None
    # The config of one layer, from its index and its kind, if they differ.
    at_layer: Callable[[Config, int, str], Config] | None = None
    ends_full: bool = False  # whatever its last layer is listed as
    depth: Callable[[Config], int] | None = None  # if no one key holds it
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


def _gemma_window(config: Config) -> int:
    """In a model that sees both ways, the key holds the two sides together."""
    size = config.count("sliding_window")
    return size // 2 + 1 if config.flag("use_bidirectional_attention") else size


def _gemma4_layer(config: Config, index: int, kind: str) -> Config:
    own = {}
    if "per_layer_config" in config.values:
        listed = config.section("per_layer_config")
        name = next((key for key in listed.values if key.lstrip("0") == f"{index or ''}"), "")
        own = dict(listed.section(name).values)
        if own.keys() - {"head_dim", "num_key_value_heads"}:
            raise listed.unsupported(name, "we read only head_dim and num_key_value_heads there")
    elif kind == patterns.FULL:
        own["head_dim"] = config.count("global_head_dim")
        kv_heads = config.optional_count("num_global_key_value_heads")
        if kv_heads and config.flag("attention_k_eq_v"):
            own["num_key_value_heads"] = kv_heads
    return replace(config, values={**config.values, **own})


_NO_HEAD_DIM: dict[str, tuple[str, ...]] = {"head_dim": ()}
_MULTI_HEAD = _NO_HEAD_DIM | {"num_key_value_heads": ()}


def _multi_head_names(hidden_size: str, heads: str, depth: str) -> dict[str, tuple[str, ...]]:
    return _MULTI_HEAD | {
        "num_hidden_layers": ("num_hidden_layers", depth),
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
    num_attention_heads=16,
    num_key_value_heads=2,
    head_dim=256,
    full_attention_interval=4,
    linear_num_key_heads=16,
    linear_num_value_heads=32,
    linear_key_head_dim=128,
    linear_value_head_dim=128,
)
_QWEN4 = replace(
    _QWEN_HYBRID,
    pattern=patterns.full_every("full_attention_interval", patterns.LINEAR, patterns.INDEXED),
    choice=sparse.qwen,
)
_QWEN4_INDEXER = {"indexer_head_dim": 256, "indexer_budget": 2048, "indexer_compress_ratio": 4}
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
_GEMMA4 = Family(
    patterns.full_every(6),
    scale=lambda config: 1.0,
    fixed={"use_bidirectional_attention": "vision"},  # with "all", back ends' windows disagree
    at_layer=_gemma4_layer,
    ends_full=True,
).given(
    num_attention_heads=8,
    num_key_value_heads=4,
    num_hidden_layers=30,
    head_dim=256,
    global_head_dim=512,
)
_GPT2 = Family(
    names=_multi_head_names("n_embd", "n_head", "n_layer"),
    scale=_gpt2_scale,
    fixed={"scale_attn_by_inverse_layer_idx": False},
).given(scale_attn_weights=True)
_GRANITE = Family(scale=lambda config: config.number("attention_multiplier")).given(
    attention_multiplier=1.0
)
_MLA = Family(mla=True).given(
    kv_lora_rank=512, qk_nope_head_dim=128, qk_rope_head_dim=64, v_head_dim=128
)
_SPARSE_MLA = replace(_MLA, pattern=patterns.ALL_INDEXED, choice=sparse.deepseek).given(
    index_topk=2048, index_head_dim=128
)
_GLM5 = replace(_SPARSE_MLA, choice=sparse.glm).given(
    v_head_dim=256, index_n_heads=32, index_topk_freq=1, index_skip_topk_offset=2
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
_SIZE_7B = {"hidden_size": 4096, "num_attention_heads": 32, "num_hidden_layers": 32}

FAMILIES: Mapping[str, Family] = {
    "apertus": _LLAMA,
    "arcee": _LLAMA,
    "bert": _BERT,
    "bloom": Family(names=_multi_head_names("n_embed", "n_head", "n_layer"), alibi=True),
    "clip_vision_model": _ENCODER,
    "cohere": _LLAMA,
    "cohere2": Family(_SLIDING_WINDOW_PATTERN).given(sliding_window=4096, sliding_window_pattern=4),
    "deepseek_v2": _MLA,
    "deepseek_v3": _MLA,
    "deepseek_v32": _SPARSE_MLA.given(index_n_heads=64),
    "deepseek_v4": Family(
        patterns.DEEPSEEK_V4,
        kv_heads=lambda config: 1,
        sinks=True,
        latent=True,
        choice=sparse.deepseek_v4,
    ).given(head_dim=512, sliding_window=128, index_n_heads=64, index_head_dim=128, index_topk=512),
    "dinov2": _VIT,
    "distilbert": replace(_ENCODER, names=_multi_head_names("dim", "n_heads", "n_layers")),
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
        window=_gemma_window,
        fixed={"attn_logit_softcapping": None},  # transformers would ignore it
    ).given(sliding_window_pattern=6),
    "gemma3n_text": Family(patterns.full_every(5), scale=lambda config: 1.0, fixed=_ONE_WAY).given(
        num_attention_heads=8,
        num_key_value_heads=2,
        num_hidden_layers=35,
        head_dim=256,
        sliding_window=512,
        num_kv_shared_layers=15,
    ),
    "gemma4_text": _GEMMA4.given(sliding_window=512),
    "gemma4_unified_text": _GEMMA4.given(sliding_window=1024),
    "glm": _LLAMA.given(num_key_value_heads=2, head_dim=128),
    "glm4": _LLAMA.given(num_key_value_heads=2, head_dim=128),
    "glm4_moe": _LLAMA.given(num_key_value_heads=8),
    "glm4_moe_lite": replace(
        _MLA, names={"qk_rope_head_dim": ("head_dim", "qk_rope_head_dim")}
    ).given(qk_nope_head_dim=192, v_head_dim=256),
    "glm5_next_text": replace(
        _GLM5,
        pattern=patterns.full_every(4, patterns.LINEAR, patterns.INDEXED),
        linear=linear.kimi_delta,
        yarn=False,
    ).given(
        qk_nope_head_dim=256,
        qk_rope_head_dim=0,
        index_kpool=16,
        linear_num_heads=64,
        linear_head_dim=128,
    ),
    "glm_moe_dsa": _GLM5.given(qk_nope_head_dim=192),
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
    "kimi_linear": replace(
        _MLA, pattern=patterns.KIMI_LINEAR, linear=linear.kimi_delta, yarn=False
    ).given(linear_num_heads=32, linear_head_dim=128),
    "llama": _LLAMA.given(**_SIZE_7B),
    "llama4_text": Family(patterns.ROPE_CHUNKED).given(
        num_key_value_heads=8, head_dim=128, attention_chunk_size=8192, no_rope_layer_interval=4
    ),
    "minimax": Family(
        patterns.MINIMAX,
        linear=lambda config: "lightning attention",
        fixed={"sliding_window": None},
    ).given(num_key_value_heads=8),
    "minimax_m2": _LLAMA.given(num_key_value_heads=8, head_dim=128),
    "minimax_m3_vl_text": Family(patterns.MINIMAX_M3, choice=sparse.minimax).given(
        num_key_value_heads=4, head_dim=128, index_topk_blocks=16, index_block_size=128
    ),
    "ministral": replace(_MISTRAL, pattern=patterns.LISTED_OR_ALL_SLIDE).given(sliding_window=4096),
    "ministral3": _MISTRAL.given(head_dim=128),
    "mistral": replace(_MISTRAL, pattern=patterns.LISTED_OR_ALL_SLIDE).given(
        **_SIZE_7B, sliding_window=4096
    ),
    "mistral4": _MLA.given(
        kv_lora_rank=256,
        qk_nope_head_dim=64,
        rope_parameters={"type": "yarn", "factor": 128.0, "mscale_all_dim": 1.0},
    ),
    "mixtral": _MISTRAL,
    "modernbert": replace(
        _ENCODER,
        pattern=patterns.MODERNBERT,
        window=lambda config: config.count("local_attention") // 2 + 1,
        fixed={"sliding_window": None},
    ).given(local_attention=128, global_attn_every_n_layers=3),
    "mpt": Family(
        names=_multi_head_names("d_model", "n_heads", "n_layers"),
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
    "nemotron_h": Family(
        patterns.NEMOTRON_H,
        names={"layer_types": ("layers_block_type", "layer_types"), "num_hidden_layers": ()},
        linear=lambda config: "Mamba",
    ).given(num_key_value_heads=8, head_dim=128),
    "olmo": _LLAMA,
    "olmo2": _LLAMA,
    "olmo3": Family(patterns.full_every(4)).given(sliding_window=4096),
    "olmo_hybrid": Family(patterns.OLMO_HYBRID),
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
    "qwen4_exp_text": _QWEN4,
    "qwen4_moe_text": _QWEN4.given(**_QWEN4_INDEXER, indexer_n_heads=4),
    "qwen4_text": _QWEN4.given(**_QWEN4_INDEXER, indexer_n_heads=16),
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
        _ENCODER,
        names=_MULTI_HEAD | {"head_dim": ("attention_head_dim",)},
        depth=lambda config: (
            config.count("num_layers", 0, patterns.MOST_LAYERS)
            + config.count("num_single_layers", 1, patterns.MOST_LAYERS)
        ),
    ).given(num_attention_heads=24, head_dim=128, num_layers=19, num_single_layers=38),
}

# Multimodal models whose text_config is a plain language model, with its type if it names none.
WRAPPERS: Mapping[str, str] = {
    "gemma3": "gemma3_text",
    "gemma3n": "gemma3n_text",
    "gemma4": "gemma4_text",
    "gemma4_unified": "gemma4_unified_text",
    "glm5_next": "glm5_next_text",
    "kimi_k25": "kimi_k2",
    "llama4": "llama4_text",
    "llava": "llama",
    "llava_next": "llama",
    "minimax_m3_vl": "minimax_m3_vl_text",
    "mistral3": "mistral",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "qwen2_vl": "qwen2_vl_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
    "qwen3_vl_moe": "qwen3_vl_moe_text",
    "qwen4": "qwen4_text",
    "qwen4_exp": "qwen4_exp_text",
    "qwen4_moe": "qwen4_moe_text",
}
# These were published with the language model's keys at the top level.
FLAT_WRAPPERS = ("glm5_next", "qwen2_5_vl", "qwen2_vl")

# Models that were published with their own code before transformers took it in, and its module.
PUBLISHED_CODE: Mapping[str, str] = {
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "kimi_k2"), "modeling_deepseek"),
    "kimi_linear": "modeling_kimi",
    "nemotron_h": "modeling_nemotron_h",
    **{
        model_type: f"modeling_{model_type}"
        for model_type in ("falcon", "kimi_k25", "minimax_m2", "mpt", "phi", "phi3", "phimoe")
    },
}
