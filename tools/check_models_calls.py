"""Runs a tiny model for `check_models.py`, and records its calls of attention."""

import json
import math
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from check_models_configs import FLUX
from torch.overrides import TorchFunctionMode
from transformers.masking_utils import AttentionMaskInterface, eager_mask

from attnbench.models import AnyLayer, Layer, Model
from attnbench.models.layer import DeltaLayer, IndexerLayer
from attnbench.models.patterns import CHUNKED, SLIDING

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
