"""Builds each of transformers' architectures small, and compares attnkernels with eager attention.

    python tools/try_architectures.py [MODEL_TYPE...]

The weights are random. Text is padded on both sides, and longer than the windows. With no GPU, set
TRITON_INTERPRET=1.
"""

import collections
import inspect
import sys
import warnings
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from attnkernels.transformers import attention

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOKENS, MOST_WEIGHTS, MOST_WAYS, TOLERANCE = 40, 60e6, 3, 1e-3
# Each size becomes at most this, under any of the names that configs have for it.
SMALL = {
    2: "num_hidden_layers num_layers n_layer n_layers depth encoder_layers decoder_layers "
    "num_decoder_layers num_encoder_layers num_attention_heads num_heads n_head n_heads "
    "encoder_attention_heads decoder_attention_heads num_key_value_heads num_experts_per_tok moe_k "
    "num_global_key_value_heads linear_num_key_heads linear_num_value_heads index_n_heads",
    1: "n_group topk_group first_k_dense_replace",
    0: "num_kv_shared_layers",
    4: "num_experts_per_token num_experts num_local_experts n_routed_experts moe_num_experts",
    16: "sliding_window attention_chunk_size local_attention index_topk",
    32: "intermediate_size moe_intermediate_size ffn_dim encoder_ffn_dim decoder_ffn_dim d_ff "
    "shared_expert_intermediate_size intermediate_size_mlp mlp_dim",
    64: "image_size max_source_positions",
    256: "hidden_size d_model n_embd embed_dim dim",
    300: "vocab_size vocab_size_per_layer_input",
}
LIMITS = {name: limit for limit, names in SMALL.items() for name in names.split()}


def shrunk(config: Any) -> Any:
    layers = getattr(config, "num_hidden_layers", None)
    for name, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            shrunk(value)
        elif type(value) is int and name in LIMITS:
            setattr(config, name, min(value, LIMITS[name]))
        elif type(value) is int and name.endswith(("token_id", "token_index")) and value >= 300:
            setattr(config, name, 0)
        elif isinstance(value, list) and len(value) == layers and layers > 2:  # one of each kind
            other = next((each for each in value if each != value[0]), value[0])
            setattr(config, name, [value[0], other])
    return config


def ways_to_call(model: Any) -> list[dict[str, Tensor]]:
    """Text first, if it takes any. Some models insist on a picture or a sound with it."""
    takes, config = inspect.signature(model.forward).parameters, model.config
    tokens, real = torch.randint(5, 100, (2, TOKENS)), torch.ones(2, TOKENS, dtype=torch.long)
    real[0, :7] = real[1, -5:] = 0
    text = {"input_ids": tokens, "attention_mask": real} if "input_ids" in takes else {}
    if "decoder_input_ids" in takes:
        text["decoder_input_ids"] = tokens
    size = getattr(getattr(config, "vision_config", config), "image_size", None) or 64
    sides = size[-2:] if isinstance(size, list | tuple) else (size, size)
    bins = getattr(config, "num_mel_bins", 80)
    others = [
        ("pixel_values", (2, getattr(config, "num_channels", 3), *sides)),
        ("input_values", (2, 14000)),
        ("input_features", (2, bins, 2 * getattr(config, "max_source_positions", 100))),
        ("input_features", (2, 200, bins)),
    ]
    # Those pool their text, and may take its first token, which must then be no padding.
    beside = text | {"attention_mask": real[[1, 1]]} if "input_ids" in text else text
    return [text, *(beside | {name: torch.randn(shape)} for name, shape in others if name in takes)]


def output_of(model_type: str, implementation: str, way: int) -> Tensor:
    config = shrunk(transformers.AutoConfig.for_model(model_type))
    build = transformers.AutoModel.from_config
    with torch.device("meta"):
        if build(config, attn_implementation=implementation).num_parameters() > MOST_WEIGHTS:
            raise MemoryError("too many weights")
    torch.manual_seed(0)
    with torch.device(DEVICE), torch.no_grad():
        model = build(config, attn_implementation=implementation, dtype=torch.float32).eval()
        inputs = ways_to_call(model)[way]
        out: Tensor = model(**inputs)[0].float()
    real = inputs.get("attention_mask")
    return out[real > 0] if real is not None and out.shape[:2] == real.shape else out


def verdict(model_type: str) -> tuple[str, str]:
    errors = []
    for way in range(MOST_WAYS):
        try:
            eager = output_of(model_type, "eager", way)
            break
        except Exception as error:
            errors.append(repr(error))
    else:
        return "not built", errors[0]
    if not (eager.isfinite().all() and eager.any()):
        return "not built", "eager attention's output is all zeros, or not finite"
    with patch.object(attention, "flash_attention", wraps=attention.flash_attention) as kernel:
        try:
            ours = output_of(model_type, "attnkernels", way)
        except Exception as error:
            return "refused", repr(error)
    difference = ((ours - eager).abs().max() / eager.abs().max()).item()
    if not difference <= TOLERANCE:
        return "differs", f"by {difference:.1e}"
    return ("agrees" if kernel.called else "keeps its own attention"), f"{difference:.0e}"


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    counts = collections.Counter[str]()
    with suppress(KeyboardInterrupt):
        for model_type in sys.argv[1:] or MODEL_MAPPING_NAMES:
            kind, detail = verdict(model_type)
            counts[kind] += 1
            print(f"{model_type}: {kind}: {detail[:160]}", flush=True)
    print(f"transformers {transformers.__version__}:", dict(counts))
    sys.exit("differs" in counts)


if __name__ == "__main__":
    main()
