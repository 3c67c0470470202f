"""Builds each of transformers' architectures small, and compares attnkernels with eager attention.

    python tools/try_architectures.py [MODEL_TYPE...]

The weights are random. Text is padded on both sides, and longer than the windows. A model that
keeps a cache also decodes a token. With no GPU, set TRITON_INTERPRET=1.
"""

import collections
import copy
import inspect
import signal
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
TOKENS, MOST_WEIGHTS, TOLERANCE, MOST_SECONDS = 40, 150e6, 1e-3, 60
# Each size becomes at most this, under any of the names that configs have for it.
SHALLOW = {
    2: "num_hidden_layers num_layers n_layer n_layers depth encoder_layers decoder_layers "
    "num_decoder_layers num_encoder_layers num_experts_per_tok moe_k attn_layer_period",
    1: "n_group topk_group first_k_dense_replace attn_layer_offset",
    0: "num_kv_shared_layers",
    4: "num_experts_per_token num_experts num_local_experts n_routed_experts moe_num_experts",
    16: "sliding_window attention_chunk_size local_attention index_topk",
    32: "intermediate_size moe_intermediate_size ffn_dim encoder_ffn_dim decoder_ffn_dim d_ff "
    "shared_expert_intermediate_size intermediate_size_mlp mlp_dim",
    300: "vocab_size vocab_size_per_layer_input",
}
NARROW = {
    2: "num_attention_heads num_heads n_head n_heads encoder_attention_heads "
    "decoder_attention_heads num_key_value_heads num_global_key_value_heads linear_num_key_heads "
    "linear_num_value_heads index_n_heads",
    64: "image_size max_source_positions",
    256: "hidden_size d_model n_embd embed_dim dim",
}
# Some default configs leave these unset, though the model needs them.
NEEDED = {"head_dim": 64, "num_key_value_heads": 2, "num_experts_per_tok": 2, "vocab_size": 300}
# Widths often depend on one another, so a model that cannot be narrowed keeps its own.
SIZES = [
    {name: most for table in tables for most, names in table.items() for name in names.split()}
    for tables in ((SHALLOW, NARROW), (SHALLOW,))
]


class TooSlow(BaseException):
    """Not an Exception, which a model could catch."""


def shrunk(config: Any, limits: dict[str, int], *, fills: bool) -> Any:
    layers = getattr(config, "num_hidden_layers", None)
    for name, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            shrunk(value, limits, fills=fills)
        elif value is None and name in NEEDED and fills:
            setattr(config, name, NEEDED[name])
        elif type(value) is int and name in limits:
            setattr(config, name, min(value, limits[name]))
        elif type(value) is int and name.endswith(("token_id", "token_index")) and value >= 300:
            setattr(config, name, 0)
        elif isinstance(value, list) and len(value) == layers and layers > 2:  # one of each kind
            other = next((each for each in value if each != value[0]), value[0])
            setattr(config, name, [value[0], other])
    return config


def ways_to_call(model: Any) -> list[dict[str, Tensor]]:
    """Text first, if it takes any. Some models insist on a picture or a sound with it."""
    takes, config = inspect.signature(model.forward).parameters, model.config
    if "grid_thw" in takes:
        return [two_pictures(model)]
    tokens, real = torch.randint(5, 100, (2, TOKENS)), torch.ones(2, TOKENS, dtype=torch.long)
    real[0, :7] = real[1, -5:] = 0
    text = {"input_ids": tokens, "attention_mask": real} if "input_ids" in takes else {}
    if "decoder_input_ids" in takes:
        text["decoder_input_ids"] = tokens
    size = getattr(getattr(config, "vision_config", config), "image_size", None) or 64
    sides = size[-2:] if isinstance(size, list | tuple) else (size, size)
    bins = getattr(config, "num_mel_bins", 80)
    picture = getattr(config, "num_channels", 3), *sides
    others = [
        ("pixel_values", (2, *picture)),
        ("pixel_values", (1, getattr(config, "num_frames", 2), *picture)),
        ("input_values", (2, 1, 14000)),
        ("input_values", (2, 14000)),
        ("input_features", (2, bins, 2 * getattr(config, "max_source_positions", 100))),
        ("input_features", (2, 200, bins)),
    ]
    # Those pool their text, and may take its first token, which must then be no padding.
    beside = text | {"attention_mask": real[[1, 1]]} if "input_ids" in text else text
    return [text, *(beside | {name: torch.randn(shape)} for name, shape in others if name in takes)]


def two_pictures(model: Any) -> dict[str, Tensor]:
    """As Qwen-VL's tower takes them: the patches of one after those of the other."""
    config, first = model.config, next(iter(inspect.signature(model.forward).parameters))
    size = 3 * getattr(config, "temporal_patch_size", 1) * config.patch_size**2
    return {first: torch.randn(16 + 24, size), "grid_thw": torch.tensor([[1, 4, 4], [1, 4, 6]])}


def built(config: Any, implementation: str) -> Any:
    def build() -> Any:
        own = {"attn_implementation": implementation, "dtype": torch.float32}
        return transformers.AutoModel.from_config(copy.deepcopy(config), **own).eval()

    with torch.device("meta"):
        if build().num_parameters() > MOST_WEIGHTS:
            raise MemoryError("too many weights")
    torch.manual_seed(0)
    return build()


def output_of(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    torch.manual_seed(0)
    out: Tensor = model(**inputs)[0].float()
    real = inputs.get("attention_mask")
    return out[real > 0] if real is not None and out.shape[:2] == real.shape else out


def decoded(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    """One more token, from the cache of a batch with no padding."""
    tokens = {name: ids[:1] for name, ids in inputs.items() if name.endswith("input_ids")}
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    cache = model(**tokens, use_cache=True)[name]
    last = next(reversed(tokens))
    if not cache.get_seq_length():
        raise LookupError("it keeps no cache")
    return output_of(model, tokens | {last: tokens[last][:, :1], name: cache})


def first_that_runs(model_type: str) -> tuple[Any, Any, dict[str, Tensor], Tensor]:
    """A config, its model with eager attention, inputs, and their output."""
    errors = []
    for limits, fills in ((SIZES[0], False), (SIZES[0], True), (SIZES[1], False)):
        try:
            config = shrunk(transformers.AutoConfig.for_model(model_type), limits, fills=fills)
            model = built(config, "eager")
            ways = ways_to_call(model)
        except Exception as error:
            errors.append(repr(error))
            continue
        for inputs in ways:
            try:
                out = output_of(model, inputs)
                if out.isfinite().all() and out.any():
                    return config, model, inputs, out
                errors.append("eager attention's output is all zeros, or not finite")
            except Exception as error:
                errors.append(repr(error))
    raise LookupError(errors[0])


def verdict(model_type: str) -> tuple[str, str]:
    try:
        config, eager, inputs, out = first_that_runs(model_type)
    except LookupError as error:
        return "not built", str(error)
    expected = {output_of: out}
    with suppress(Exception):
        expected[decoded] = decoded(eager, inputs)
    with patch.object(attention, "flash_attention", wraps=attention.flash_attention) as kernel:
        try:
            ours = built(config, "attnkernels")
            errors = [
                (run(ours, inputs) - e).abs().max() / e.abs().max() for run, e in expected.items()
            ]
        except Exception as error:
            return "refused", repr(error)
    difference = torch.stack(errors).max().item()
    if not difference <= TOLERANCE:
        return "differs", f"by {difference:.1e}"
    detail = f"{difference:.0e}" + ", also in decoding" * (decoded in expected)
    return ("agrees" if kernel.called else "keeps its own attention"), detail


def verdict_in_time(model_type: str) -> tuple[str, str]:
    def give_up(*_: object) -> None:
        raise TooSlow

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS * torch.get_num_threads())
    try:
        with torch.device(DEVICE), torch.no_grad():
            return verdict(model_type)
    except TooSlow:
        return "too slow", f"over {MOST_SECONDS} s"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    counts = collections.Counter[str]()
    with suppress(KeyboardInterrupt):
        for model_type in sys.argv[1:] or MODEL_MAPPING_NAMES:
            kind, detail = verdict_in_time(model_type)
            counts[kind] += 1
            print(f"{model_type}: {kind}: {detail[:160]}", flush=True)
    print(f"transformers {transformers.__version__}:", dict(counts))
    sys.exit("differs" in counts)


if __name__ == "__main__":
    main()
