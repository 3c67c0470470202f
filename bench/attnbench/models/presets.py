"""Well-known models: the keys of each published config that bear on attention.

Those that equal their model type's defaults may be omitted.
"""

from collections.abc import Mapping
from typing import Any

from .layer import Model
from .reader import read_config

_CONFIGS: dict[str, dict[str, Any]] = {
    # meta-llama/Llama-3.1-8B
    "llama3-8b": {
        "model_type": "llama",
        "num_hidden_layers": 32,
        "hidden_size": 4096,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    },
    # meta-llama/Llama-3.3-70B-Instruct
    "llama3-70b": {
        "model_type": "llama",
        "num_hidden_layers": 80,
        "hidden_size": 8192,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
    },
    # Qwen/Qwen3-235B-A22B
    "qwen3-235b": {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 94,
        "num_attention_heads": 64,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "use_sliding_window": False,
    },
    # Qwen/Qwen3.5-35B-A3B
    "qwen3.5-35b": {
        "model_type": "qwen3_5_moe",
        "vision_config": {"depth": 27},
        "text_config": {"num_hidden_layers": 40, "mtp_num_hidden_layers": 1},
    },
    # google/gemma-2-27b
    "gemma2-27b": {
        "model_type": "gemma2",
        "num_hidden_layers": 46,
        "num_attention_heads": 32,
        "num_key_value_heads": 16,
        "head_dim": 128,
        "query_pre_attn_scalar": 144,
        "attn_logit_softcapping": 50.0,
        "sliding_window": 4096,
    },
    # google/gemma-3-27b-it
    "gemma3-27b": {
        "model_type": "gemma3",
        "vision_config": {"num_hidden_layers": 27},
        "text_config": {
            "model_type": "gemma3_text",
            "num_hidden_layers": 62,
            "num_attention_heads": 32,
            "num_key_value_heads": 16,
            "head_dim": 128,
            "query_pre_attn_scalar": 168,
            "sliding_window": 1024,
        },
    },
    # google/gemma-4-31B-it
    "gemma4-31b": {
        "model_type": "gemma4",
        "vision_config": {"num_hidden_layers": 27},
        "text_config": {
            "num_hidden_layers": 60,
            "num_attention_heads": 32,
            "num_key_value_heads": 16,
            "num_global_key_value_heads": 4,
            "attention_k_eq_v": True,
            "sliding_window": 1024,
        },
    },
    # openai/gpt-oss-120b
    "gpt-oss-120b": {
        "model_type": "gpt_oss",
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
        "sliding_window": 128,
        "layer_types": ["sliding_attention", "full_attention"] * 18,
    },
    # deepseek-ai/DeepSeek-V3
    "deepseek-v3": {
        "model_type": "deepseek_v3",
        "num_hidden_layers": 61,
        "num_nextn_predict_layers": 1,
        "num_attention_heads": 128,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "rope_scaling": {"type": "yarn", "factor": 40, "mscale_all_dim": 1.0},
    },
    # deepseek-ai/DeepSeek-V3.2
    "deepseek-v3.2": {
        "model_type": "deepseek_v32",
        "num_hidden_layers": 61,
        "num_nextn_predict_layers": 1,
        "num_attention_heads": 128,
        "rope_scaling": {"type": "yarn", "factor": 40, "mscale_all_dim": 1.0},
    },
    # zai-org/GLM-5
    "glm-5": {
        "model_type": "glm_moe_dsa",
        "num_hidden_layers": 78,
        "num_nextn_predict_layers": 1,
        "num_attention_heads": 64,
    },
    # answerdotai/ModernBERT-base
    "modernbert-base": {
        "model_type": "modernbert",
        "num_hidden_layers": 22,
        "hidden_size": 768,
        "num_attention_heads": 12,
    },
    # black-forest-labs/FLUX.1-dev, in transformer/
    "flux": {
        "_class_name": "FluxTransformer2DModel",
        "num_attention_heads": 24,
        "attention_head_dim": 128,
    },
}

PRESETS: Mapping[str, Model] = {
    name: read_config(name, config) for name, config in _CONFIGS.items()
}
