"""Check the config reader against the models themselves.

    pip install transformers diffusers
    python tools/check_models.py [MODEL_TYPE ...]

For each model type that we accept, this runs tiny models on the CPU. It records every call that
reaches their attention function, their delta rule or their indexer's product, and compares the
calls and their numbers with what we read from the same config.json. Each config sets or omits a
few keys. We may refuse one, and transformers may fail to run one (both are counted), but where both
succeed they must agree. MLA's absorbed form is not checked: transformers runs the expanded one.
"""

import json
import math
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from torch.overrides import TorchFunctionMode
from transformers.masking_utils import AttentionMaskInterface, eager_mask

from attnbench.models import AnyLayer, Layer, Model, read_model
from attnbench.models.families import FAMILIES, FLAT_WRAPPERS, WRAPPERS
from attnbench.models.layer import DeltaLayer, IndexerLayer
from attnbench.models.patterns import CHUNKED, FULL, LINEAR, SLIDING

TOKENS = 12
SPARSE_TOKENS = 256  # so that the keys that are pooled from 128 tokens show
# What we leave out, by the end of its class's name.
UNDESCRIBED = {
    "Mamba2Mixer": "Mamba",
    "LightningAttention": "lightning attention",
    "M3VLIndexer": "block indexer",
}
# A layer's call, and whether it has a cache of its own.
Calls = list[tuple[AnyLayer | str, bool]]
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
# Applied after the config is loaded, to whichever it has. None bears on attention.
SHRINK = {
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp", "moe_intermediate_size"), 8),
    **dict.fromkeys(("shared_expert_intermediate_size", "ffn_dim", "q_lora_rank"), 8),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 2),
    **dict.fromkeys(("num_experts_per_tok", "moe_k", "n_group", "topk_group"), 1),
    **dict.fromkeys(("moe_shared_expert_intermediate_size", "o_lora_rank", "hc_lowrank"), 8),
    **dict.fromkeys(("dense_intermediate_size", "shared_intermediate_size"), 8),
    **{"vocab_size_per_layer_input": 16},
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
        visible &= (query - key).abs() < layer.window
    if layer.mask:
        chunk = int(layer.mask.removeprefix("chunked:"))
        visible &= query // chunk == key // chunk
    return visible


def softmax_layer(config: Any, module: Any, tensors: Any, mask: Any, options: Any) -> Layer:
    tokens = tensors[0].shape[2]
    layer = describe(
        *tensors,
        causal=True,
        # OPT scales the query beforehand.
        scale=module.scaling if config.model_type == "opt" else options.get("scaling"),
        softcap=options.get("softcap"),
        sinks=options.get("s_aux") is not None,
        latent=tensors[1] is tensors[2],
    )
    if (chosen := options.get("indices")) is not None:
        assert (chosen[0] <= torch.arange(tokens)[:, None]).all(), "it is not causal"
        tail = config.index_group_size - 1  # the tokens that are in no whole group yet
        return replace(layer, top_k=chosen.shape[-1] - tail)
    if (chosen := options.get("block_indices")) is not None:
        assert chosen.shape[-1] == min(
            module.indexer.topk_blocks, tokens // config.index_block_size
        )
        return replace(layer, top_k=module.indexer.topk_blocks * module.indexer.block_size)
    visible = torch.ones(tokens, tokens, dtype=torch.bool) if mask is None else mask[0, 0] == 0
    if pooled := visible.shape[1] - tokens:  # they follow the tokens' own keys
        layer = replace(layer, pool=tokens // pooled, top_k=int(visible[-1].sum()))
        visible = visible[:, :tokens]
    layer = replace(layer, causal=not visible[0, 1])
    # The mask decides. A window or chunk that is longer than the input cannot show in it.
    kinds = getattr(config, "layer_types", None)
    kind = kinds[module.layer_idx] if kinds and hasattr(module, "layer_idx") else None
    window = options.get("sliding_window")
    if "sliding_window" not in options and kind in (None, SLIDING):
        window = getattr(config, "sliding_window", None)
    shown = int(visible[-1].sum())
    candidates = [replace(layer, window=shown if shown < tokens else window or None), layer]
    if kind == CHUNKED:
        candidates.insert(0, replace(layer, mask=f"chunked:{config.attention_chunk_size}"))
    matching = (each for each in candidates if visible_keys(each, tokens).equal(visible))
    return next(matching, replace(layer, mask="something else"))


class IndexerProducts(TorchFunctionMode):
    """Sees q of (batch, tokens, heads, size) times k of (batch, 1, size, keys) in an indexer."""

    def __init__(self, calls: Calls) -> None:
        super().__init__()
        self.calls, self.is_awaited = calls, False

    def __torch_function__(
        self, function: Any, types: Any, given: Any = (), named: Any = None
    ) -> Any:
        if self.is_awaited and function is torch.matmul:
            (_, tokens, heads, size), keys = given[0].shape, given[1].shape[-1]
            self.calls.append((IndexerLayer(heads=heads, head_dim=size, pool=tokens // keys), True))
            self.is_awaited = False
        return function(*given, **(named or {}))


def run_with_recorder(config: Any, tokens: int) -> Calls:
    calls: Calls = []

    def attend(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
        layer = softmax_layer(config, module, (query, key, value), mask, options)
        calls.append((layer, not getattr(module, "is_kv_shared_layer", False)))
        return query.new_zeros(1, query.shape[2], layer.heads, value.shape[-1]), None

    def delta_rule(query: Any, key: Any, value: Any, g: Any, **options: Any) -> Any:
        (*_, key_heads, size), (*_, heads, value_size) = key.shape, value.shape
        sizes = {"heads": heads, "key_heads": key_heads, "head_dim": size, "head_dim_v": value_size}
        calls.append((DeltaLayer(**sizes, decay="channel" if g.dim() == 4 else "head"), True))
        return torch.zeros_like(value), None

    transformers.AttentionInterface.register("record", attend)
    AttentionMaskInterface.register("record", eager_mask)
    model, products = build(config, "record"), IndexerProducts(calls)
    for module in model.modules():
        name = type(module).__name__
        if words := next((UNDESCRIBED[end] for end in UNDESCRIBED if name.endswith(end)), None):
            module.register_forward_pre_hook(lambda *_, words=words: calls.append((words, True)))
        elif name.endswith("Indexer"):
            module.register_forward_pre_hook(lambda *_: setattr(products, "is_awaited", True))
    with ExitStack() as patches, products:
        code = sys.modules[type(model).__module__]
        for name in {"torch_chunk_gated_delta_rule", "chunk_kimi_delta_attention"} & {*vars(code)}:
            patches.enter_context(mock.patch.object(code, name, delta_rule))
        if model.main_input_name == "pixel_values":
            model(pixel_values=torch.zeros(1, 3, SHRINK["image_size"], SHRINK["image_size"]))
        else:
            model(input_ids=torch.ones(1, tokens, dtype=torch.long), use_cache=False)
    return calls


def run_alibi(config: Any, ours: Layer) -> Calls:
    """BLOOM and MPT call no attention function, so compare probabilities with those of `ours`."""
    model = build(config, "eager")
    fused = next(m for n, m in model.named_modules() if n.endswith(("query_key_value", "Wqkv")))
    outputs = []
    fused.register_forward_hook(lambda module, inputs, output: outputs.append(output[0]))
    by_layer = model(torch.arange(TOKENS)[None], output_attentions=True).attentions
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
    agrees = torch.allclose(by_layer[0][0], expected, atol=1e-5) and ours.kv_heads == ours.heads
    return [(ours if agrees else replace(ours, score="something else"), True)] * len(by_layer)


def run_flux(values: dict[str, Any]) -> Calls:
    from diffusers.models.transformers import transformer_flux

    layers = []

    def record(query: Any, key: Any, value: Any, **options: Any) -> torch.Tensor:
        causal = options.get("attn_mask") is not None or options.get("is_causal", False)
        tensors = (each.transpose(1, 2) for each in (query, key, value))
        layers.append((describe(*tensors, causal=causal, scale=options.get("scale")), True))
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
            is_by_layer = isinstance(getattr(config, key), list)
            setattr(config, key, [value] * config.num_hidden_layers if is_by_layer else value)
    if config.model_type in ("qwen2_vl_text", "qwen2_5_vl_text"):
        config.rope_parameters["mrope_section"] = [2, 1, 1]  # must sum to half of head_dim
    with mock.patch.object(transformers.PreTrainedModel, "initialize_weights"):  # slow, unneeded
        model = transformers.AutoModel.from_config(config, attn_implementation=attention).eval()
    for weights in model.parameters():
        if not weights.abs().max() < 1e3:  # it was left as it was allocated
            weights.zero_()
    return model


def observe(folder: Path, values: dict[str, Any], ours: Model) -> Calls:
    if values.get("_class_name") == FLUX:
        return run_flux(values)
    if values["model_type"] == "kimi_k2":  # its auto_map names DeepSeek-V3's code
        (folder / "config.json").write_text(json.dumps(values | {"model_type": "deepseek_v3"}))
    config = transformers.AutoConfig.from_pretrained(folder).get_text_config()
    if getattr(first := ours.kinds[0].layer, "score", None):
        return run_alibi(config, first)
    is_sparse = any(getattr(kind.layer, "top_k", None) for kind in ours.kinds)
    return run_with_recorder(config, SPARSE_TOKENS if is_sparse else TOKENS)


def calls_of(model: Model) -> Calls:
    """A layer with pooled keys says how many keys its last query sees in all."""
    calls: Calls = [
        (n, True)
        for n, count in model.left_out
        if n in UNDESCRIBED.values()
        for _ in range(count or 0)
    ]
    for layer, count, caches in model.kinds:
        if isinstance(layer, Layer) and layer.pool:
            layer = replace(layer, top_k=layer.axes(SPARSE_TOKENS, reads_a_cache=False)["top_k"])
        calls += [(layer, True)] * caches + [(layer, False)] * (count - caches)
    return calls


def comparable(calls: Calls) -> Counter[Any]:
    def rounded(layer: AnyLayer | str) -> AnyLayer | str:
        if not isinstance(layer, Layer):
            return layer
        return replace(layer, absorbed=None, scale=round(layer.scale or layer.head_dim**-0.5, 9))

    return Counter((rounded(layer), has_cache) for layer, has_cache in calls)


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
            model = read_model(folder)
        except ValueError:
            outcomes["refused"] += 1
            continue
        try:
            ours, theirs = map(comparable, (calls_of(model), observe(folder, values, model)))
        except Exception as error:
            outcomes["do not run"] += 1
            failure = failure or repr(error)
            continue
        if ours == theirs:
            outcomes["agree"] += 1
        else:
            outcomes["DIFFER"] += 1
            print(f"  {values}\n    ours   {ours - theirs}\n    theirs {theirs - ours}")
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
