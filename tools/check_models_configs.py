"""The small configs that `check_models.py` tries for each type of model."""

from typing import Any

from attnbench.models.families import FAMILIES, FLAT_WRAPPERS, WRAPPERS
from attnbench.models.patterns import CHUNKED, FULL, LINEAR, SLIDING

FLUX = "FluxTransformer2DModel"
# 32 heads, because every type's default number of KV heads divides that.
SIZE = {"hidden_size": 256, "num_attention_heads": 32, "num_hidden_layers": 6}
OWN_SIZE = {
    "bloom": {"n_embed": 96, "n_head": 6, "n_layer": 2},
    "distilbert": {"dim": 96, "n_heads": 6, "n_layers": 2},
    "gpt2": {"n_embd": 96, "n_head": 6, "n_layer": 2},
    "gpt_bigcode": {"n_embd": 96, "n_head": 6, "n_layer": 2},
    "mpt": {"d_model": 96, "n_heads": 6, "n_layers": 2},
    # These do not run without a head_dim.
    **dict.fromkeys(("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral"), SIZE | {"head_dim": 8}),
    "mistral": SIZE | {"head_dim": 8},  # with layer_types, it is loaded as ministral
    "nemotron_h": SIZE | {"hybrid_override_pattern": "M*-ME*", "mamba_num_heads": 8},
    "qwen4_exp_text": SIZE
    | {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 256}
    | {"indexer_budget": 32, "indexer_compress_ratio": 4},
    "gemma3n_text": SIZE | {"num_kv_shared_layers": 1},
    "glm5_next_text": SIZE | {"num_key_value_heads": 32},
    **dict.fromkeys(("deepseek_v32", "glm_moe_dsa"), SIZE | {"num_key_value_heads": 32}),
    "nemotron": SIZE | {"num_key_value_heads": 4},
}
WINDOW = {"sliding_window": 5}
YARN = {"factor": 40.0, "mscale": 0.7, "mscale_all_dim": 0.7, "rope_theta": 10000.0}
VARIANTS: list[dict[str, Any]] = [
    {},
    {"num_key_value_heads": 2, "head_dim": 16},
    {"num_key_value_heads": None},
    {"head_dim": None},
    {"sliding_window": None},
    WINDOW,
    WINDOW | {"sliding_window_pattern": 1},
    WINDOW | {"use_sliding_window": True},
    WINDOW | {"use_sliding_window": True, "max_window_layers": 0},
    WINDOW | {"use_sliding_window": True, "max_window_layers": 3},
    WINDOW | {"use_sliding_window": False},
    WINDOW | {"layer_types": [FULL, SLIDING] * 3},
    WINDOW | {"layer_types": [FULL, SLIDING] * 3, "use_sliding_window": True},
    {"layer_types": [FULL, LINEAR] * 3},
    {"layer_types": [FULL, CHUNKED] * 3, "attention_chunk_size": 5},
    {"attention_chunk_size": 5, "no_rope_layers": [0, 1] * 3},
    {"is_causal": False},
    {"is_decoder": True},
    {"use_bidirectional_attention": True},
    {"attn_logit_softcapping": 20.0},
    {"query_pre_attn_scalar": 144, "attention_multiplier": 0.01, "scale_attn_weights": False},
    {"multi_query": False, "attn_config": {"softmax_scale": 0.5}},
    {"new_decoder_architecture": True, "num_kv_heads": 4},
    {"rope_scaling": YARN | {"type": "yarn"}},
    {"rope_parameters": YARN | {"rope_type": "yarn"}, "qk_nope_head_dim": 16, "v_head_dim": 8},
]
# Each is tried on the types that have a default for the word before it, or that word in their name.
OWN_VARIANTS: list[tuple[str, dict[str, Any]]] = [
    ("linear_num_key_heads", {"linear_num_key_heads": 2, "linear_value_head_dim": 24}),
    ("linear_num_key_heads", {"full_attention_interval": 3}),
    ("olmo_hybrid", {"num_hidden_layers": 3, "linear_num_key_heads": 4}),
    ("linear_num_heads", {"linear_attn_config": {"num_heads": 2, "head_dim": 16}}),
    (
        "kimi_linear",
        {"linear_attn_config": {"kda_layers": [1, 2, 4, 5], "full_attn_layers": [3, 6]}},
    ),
    ("index_topk", {"index_topk": 32, "index_n_heads": 3}),
    ("index_topk_freq", {"index_topk_freq": 3, "layer_types": ["deepseek_sparse_attention"] * 6}),
    ("glm_moe_dsa", {"index_topk_pattern": "FSSFFS"}),
    ("glm5_next", {"index_kpool": 4}),
    ("indexer_budget", {"indexer_budget": 32, "indexer_compress_ratio": 8}),
    ("deepseek_v4", {"compress_ratios": [0, 0, 4, 128, 4, 128, 0], "index_topk": 9}),
    ("deepseek_v4", {"compress_rate_csa": 8, "compress_rate_hca": 32, "sliding_window": 7}),
    (
        "minimax_m3",
        {
            "sparse_attention_config": {
                "sparse_attention_freq": [0, 1, 1] * 2,
                "sparse_block_size": 4,
            }
        },
    ),
    ("gemma4", {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "global_head_dim": 32}),
    ("gemma4", {"num_global_key_value_heads": 1}),
    ("gemma4", {"per_layer_config": {"01": {"head_dim": 16}, "05": {"num_key_value_heads": 1}}}),
    ("gemma4", {"use_bidirectional_attention": "all", "sliding_window": 6}),
    ("gemma4", {"num_hidden_layers": 9, "num_kv_shared_layers": 3}),
    ("gemma3", {"use_bidirectional_attention": True, "sliding_window": 6}),
    ("modernbert", {"local_attention": 6, "global_attn_every_n_layers": 2}),
    ("nemotron_h", {"layers_block_type": ["mamba", "attention", "moe"]}),
]


def configs(model_type: str) -> list[dict[str, Any]]:
    if model_type == FLUX:
        own = {"_class_name": FLUX, "num_layers": 1, "num_single_layers": 1}
        return [own, own | {"num_attention_heads": 4, "attention_head_dim": 32}]
    own = {"model_type": model_type}
    size = OWN_SIZE.get(WRAPPERS.get(model_type, model_type), SIZE)
    if model_type in WRAPPERS:
        flat = [own | size] if model_type in FLAT_WRAPPERS else []
        return flat + [own | {"text_config": size | variant} for variant in VARIANTS[:2]]
    defaults = FAMILIES[model_type].defaults
    more = [each for key, each in OWN_VARIANTS if key in defaults or key in model_type]
    return [own | size | variant for variant in (*VARIANTS, *more)]
