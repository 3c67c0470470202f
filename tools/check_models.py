"""Check the config reader against the models themselves.

    pip install transformers diffusers
    python tools/check_models.py [MODEL_TYPE ...]

For each model type that we accept, this runs tiny models on the CPU, records what reaches their
attention function, and compares it with what we read from the same config.json. Each config sets
or omits a few keys. We may refuse one, and transformers may fail to run one (both are counted),
but where both succeed they must agree. MLA's absorbed form is not checked: transformers only runs
the expanded one.
"""

import json
import math
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from transformers.masking_utils import AttentionMaskInterface, eager_mask

from attnbench.models import Layer, read_model
from attnbench.models.families import FAMILIES, FLAT_WRAPPERS, WRAPPERS
from attnbench.models.patterns import CHUNKED, FULL, LINEAR, SLIDING

TOKENS = 12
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
# Applied after the config is loaded, to whichever it has. None bears on attention.
SHRINK = {
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp", "moe_intermediate_size"), 8),
    **dict.fromkeys(("shared_expert_intermediate_size", "ffn_dim", "q_lora_rank"), 8),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 2),
    **dict.fromkeys(("num_experts_per_tok", "moe_k", "n_group", "topk_group"), 1),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 1),
    **{"vocab_size": 16, "pad_token_id": 0, "image_size": 48, "patch_size": 16},
}


def describe(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **rest: Any) -> Layer:
    """The Layer for tensors shaped (batch, heads, tokens, size)."""
    head_dim, head_dim_v = query.shape[-1], value.shape[-1]
    return Layer(
        heads=query.shape[1],
        kv_heads=key.shape[1],
        head_dim=head_dim,
        head_dim_v=None if head_dim_v == head_dim else head_dim_v,
        **rest,
    )


def visible_keys(layer: Layer, tokens: int) -> torch.Tensor:
    query, key = torch.arange(tokens)[:, None], torch.arange(tokens)
    visible = (key <= query) | (not layer.causal)
    if layer.window:
        visible &= query - key < layer.window
    if layer.mask:
        chunk = int(layer.mask.removeprefix("chunked:"))
        visible &= query // chunk == key // chunk
    return visible


def run_with_recorder(config: Any) -> list[Layer]:
    layers = []

    def record(
        module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any
    ) -> tuple[torch.Tensor, None]:
        tokens = query.shape[2]
        visible = torch.ones(tokens, tokens, dtype=torch.bool) if mask is None else mask[0, 0] == 0
        layer = describe(
            query,
            key,
            value,
            causal=not visible[0, -1],
            # OPT scales the query beforehand.
            scale=module.scaling if config.model_type == "opt" else options.get("scaling"),
            softcap=options.get("softcap"),
            sinks=options.get("s_aux") is not None,
        )
        # The mask decides. A window or chunk that is longer than the input cannot show in it.
        kinds = getattr(config, "layer_types", None)
        kind = kinds[module.layer_idx] if kinds and hasattr(module, "layer_idx") else None
        window = options.get("sliding_window")
        if "sliding_window" not in options and kind in (None, SLIDING):
            window = getattr(config, "sliding_window", None)
        candidates = [replace(layer, window=window or None), layer]
        if kind == CHUNKED:
            candidates.insert(0, replace(layer, mask=f"chunked:{config.attention_chunk_size}"))
        matching = (each for each in candidates if visible_keys(each, tokens).equal(visible))
        layers.append(next(matching, replace(layer, mask="something else")))
        return query.new_zeros(1, tokens, layer.heads, value.shape[-1]), None

    transformers.AttentionInterface.register("record", record)
    AttentionMaskInterface.register("record", eager_mask)
    model = build(config, "record")
    if model.main_input_name == "pixel_values":
        model(pixel_values=torch.zeros(1, 3, SHRINK["image_size"], SHRINK["image_size"]))
    else:
        model(input_ids=torch.ones(1, TOKENS, dtype=torch.long), use_cache=False)
    return layers


def run_alibi(config: Any, ours: Layer) -> list[Layer]:
    """BLOOM and MPT call no attention function, so compare probabilities with those of `ours`."""
    model = build(config, "eager")
    fused = next(m for n, m in model.named_modules() if n.endswith(("query_key_value", "Wqkv")))
    outputs = []
    fused.register_forward_hook(lambda module, inputs, output: outputs.append(output[0]))
    theirs = model(torch.arange(TOKENS)[None], output_attentions=True).attentions[0][0]
    if config.model_type == "bloom":
        query, key, _ = outputs[0].view(TOKENS, ours.heads, 3, ours.head_dim).permute(2, 1, 0, 3)
    else:
        query, key, _ = outputs[0].view(TOKENS, 3, ours.heads, ours.head_dim).permute(1, 2, 0, 3)
    power = 2 ** int(math.log2(ours.heads))
    steps = [*range(2, 2 * power + 1, 2), *range(1, 2 * power, 2)][: ours.heads]
    slopes = 2 ** (-4 * torch.tensor(steps) / power)
    scores = query @ key.mT * (ours.scale or ours.head_dim**-0.5)
    scores += slopes[:, None, None] * torch.arange(TOKENS)
    expected = scores.masked_fill(~visible_keys(ours, TOKENS), -math.inf).softmax(-1)
    agrees = torch.allclose(theirs, expected, atol=1e-5) and ours.kv_heads == ours.heads
    return [ours if agrees else replace(ours, score="something else")]


def run_flux(values: dict[str, Any]) -> list[Layer]:
    from diffusers.models.transformers import transformer_flux

    layers = []

    def record(query: Any, key: Any, value: Any, **options: Any) -> torch.Tensor:
        causal = options.get("attn_mask") is not None or options.get("is_causal", False)
        tensors = (each.transpose(1, 2) for each in (query, key, value))
        layers.append(describe(*tensors, causal=causal, scale=options.get("scale")))
        return query

    rope_dims = (values.get("attention_head_dim", 128) - 4, 2, 2)
    with torch.device("meta"), mock.patch.object(transformer_flux, "dispatch_attention_fn", record):
        model = transformer_flux.FluxTransformer2DModel.from_config(
            values | {"axes_dims_rope": rope_dims}
        )
        image, text, ids = torch.zeros(1, 4, 64), torch.zeros(1, 4, 4096), torch.zeros(4, 3)
        model(image, text, torch.zeros(1, 768), torch.zeros(1), ids, ids)
    return layers


def build(config: Any, attention: str) -> Any:
    for key, value in SHRINK.items():
        if hasattr(config, key):
            setattr(config, key, value)
    if config.model_type in ("qwen2_vl_text", "qwen2_5_vl_text"):
        config.rope_parameters["mrope_section"] = [2, 1, 1]  # must sum to half of head_dim
    with mock.patch.object(transformers.PreTrainedModel, "initialize_weights"):  # slow, unneeded
        return transformers.AutoModel.from_config(config, attn_implementation=attention).eval()


def observe(folder: Path, values: dict[str, Any], ours: Layer) -> list[Layer]:
    if values.get("_class_name") == FLUX:
        return run_flux(values)
    if values["model_type"] == "kimi_k2":  # its auto_map names DeepSeek-V3's code
        (folder / "config.json").write_text(json.dumps(values | {"model_type": "deepseek_v3"}))
    config = transformers.AutoConfig.from_pretrained(folder).get_text_config()
    return run_alibi(config, ours) if ours.score else run_with_recorder(config)


def comparable(layers: Any) -> list[Layer]:
    rounded = (
        replace(layer, absorbed=None, scale=round(layer.scale or layer.head_dim**-0.5, 9))
        for layer in layers
    )
    return list(dict.fromkeys(rounded))


def configs(model_type: str) -> list[dict[str, Any]]:
    if model_type == FLUX:
        own = {"_class_name": FLUX, "num_layers": 1, "num_single_layers": 1}
        return [own, own | {"num_attention_heads": 4, "attention_head_dim": 32}]
    own = {"model_type": model_type}
    if model_type in WRAPPERS:
        flat = [own | SIZE] if model_type in FLAT_WRAPPERS else []
        return flat + [own | {"text_config": SIZE | variant} for variant in VARIANTS[:2]]
    return [own | OWN_SIZE.get(model_type, SIZE) | variant for variant in VARIANTS]


def wrong_default_sizes(model_type: str) -> list[str]:
    """A model of the default size is too large to run, so ask its config class."""
    if model_type not in FAMILIES or model_type not in transformers.CONFIG_MAPPING:
        return []
    ours, theirs = FAMILIES[model_type].defaults, transformers.CONFIG_MAPPING[model_type]()
    return [key for key in SIZE if key in ours and ours[key] != getattr(theirs, key)]


def check(model_type: str, folder: Path) -> bool:
    outcomes: Counter[str] = Counter()
    failure = ""
    for key in wrong_default_sizes(model_type):
        outcomes["DIFFER"] += 1
        print(f"  the default of {key}")
    for values in configs(model_type):
        (folder / "config.json").write_text(json.dumps(values))
        try:
            ours = read_model(folder).layers
        except ValueError:
            outcomes["refused"] += 1
            continue
        try:
            theirs = observe(folder, values, ours[0])
        except Exception as error:
            outcomes["do not run"] += 1
            failure = failure or repr(error)
            continue
        if comparable(ours) == comparable(theirs):
            outcomes["agree"] += 1
        else:
            outcomes["DIFFER"] += 1
            print(f"  {values}\n    ours   {comparable(ours)}\n    theirs {comparable(theirs)}")
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
    print(f"{model_type}: {counts}", "" if outcomes["agree"] else failure, flush=True)
    return outcomes["agree"] > 0 and not outcomes["DIFFER"]


def main() -> int:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    model_types = sys.argv[1:] or [*FAMILIES, *WRAPPERS]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        failed = [each for each in model_types if not check(each, Path(folder))]
    print(f"transformers {transformers.__version__}; failed: {', '.join(failed) or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
