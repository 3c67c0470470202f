"""Presets and the config reader. tools/check_models.py holds the reader to transformers."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attnbench import models
from attnbench.models import PRESETS, Layer, read_model
from attnbench.models.families import FAMILIES, WRAPPERS
from attnbench.models.layer import DeltaLayer, IndexerLayer
from attnbench.models.reader import read_config

SIZE = {
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 8,
}
LLAMA = {"model_type": "llama", **SIZE}
FULL, SLIDING = "full_attention", "sliding_attention"
DEEPSEEK_SCALE = pytest.approx(0.1352337788608801)
MLA_SCALE = pytest.approx(0.07216878364870322)  # 1/sqrt(192)
QWEN_DELTA = DeltaLayer(heads=32, key_heads=16, head_dim=128, head_dim_v=128)


def layer(heads=32, kv_heads=8, head_dim=64, causal=True, **rest):
    return Layer(heads=heads, kv_heads=kv_heads, head_dim=head_dim, causal=causal, **rest)


def layers_of(model):
    return tuple(kind.layer for kind in model.kinds)


def read_layers(config):
    return layers_of(read_config("any", config))


def counts_of(model):
    return [(kind.layer.kind, kind.layers) for kind in model.kinds] + [*model.left_out]


def sliding_then_full(full, window):
    return (replace(full, window=window), full)


def write(path, config=LLAMA, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(config), encoding=encoding)
    return path


def test_presets():
    gemma2 = layer(32, 16, 128, scale=pytest.approx(1 / 12), softcap=50.0)
    gemma3 = layer(32, 16, 128, scale=pytest.approx(0.07715167498104596))
    absorbed = layer(128, 1, 576, head_dim_v=512, latent=True, scale=DEEPSEEK_SCALE)
    sparse = replace(absorbed, top_k=2048)
    glm = layer(64, 1, 576, head_dim_v=512, latent=True, scale=1 / 16, top_k=2048)
    assert {name: layers_of(model) for name, model in PRESETS.items()} == {
        "qwen3.5-35b": (QWEN_DELTA, layer(16, 2, 256)),
        "gemma4-31b": (layer(32, 16, 256, window=1024, scale=1), layer(32, 4, 512, scale=1)),
        "deepseek-v3.2": (
            layer(128, 128, 192, head_dim_v=128, scale=DEEPSEEK_SCALE, absorbed=sparse, top_k=2048),
            IndexerLayer(heads=64, head_dim=128),
        ),
        "glm-5": (
            layer(64, 64, 256, absorbed=glm, top_k=2048),
            IndexerLayer(heads=32, head_dim=128),
        ),
        "modernbert-base": (layer(12, 12, causal=False), layer(12, 12, causal=False, window=65)),
        "llama3-8b": (layer(32, 8, 128),),
        "llama3-70b": (layer(64, 8, 128),),
        "qwen3-235b": (layer(64, 4, 128),),
        "gemma2-27b": sliding_then_full(gemma2, 4096),
        "gemma3-27b": sliding_then_full(gemma3, 1024),
        "gpt-oss-120b": sliding_then_full(layer(64, 8, 64, sinks=True), 128),
        "deepseek-v3": (
            layer(128, 128, 192, head_dim_v=128, scale=DEEPSEEK_SCALE, absorbed=absorbed),
        ),
        "flux": (layer(24, 24, 128, causal=False),),
    }
    assert all(model.name == name for name, model in PRESETS.items())


@pytest.mark.parametrize(
    ("model_type", "keys", "expected"),
    [
        ("llama", {"head_dim": 128}, [layer(head_dim=128)]),
        ("llama", {"num_key_value_heads": None, "head_dim": None}, [layer(kv_heads=32)]),
        ("llama", {"is_causal": False}, [layer(causal=False)]),
        ("qwen3", {}, [layer(head_dim=128)]),  # not hidden_size / heads
        ("mistral", {}, [layer(window=4096)]),  # an omitted key is not a null one
        ("mistral", {"sliding_window": None}, [layer()]),
        ("mistral", {"layer_types": [FULL, SLIDING] * 4}, [layer(), layer(window=4096)]),
        ("mixtral", {}, [layer()]),
        ("qwen2", {"sliding_window": 99, "max_window_layers": 0}, [layer()]),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 8}, [layer()]),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 0}, [layer(window=4096)]),
        (
            "qwen2",
            {"use_sliding_window": True, "max_window_layers": 7},
            [layer(), layer(window=4096)],
        ),
        ("qwen2_moe", {"use_sliding_window": True}, [layer(window=4096), layer()]),
        ("qwen2_vl", {"sliding_window": 32768, "use_sliding_window": False}, [layer()]),
        ("qwen3_next", {}, [QWEN_DELTA, layer(head_dim=256)]),
        (
            "gemma3_text",
            {"use_bidirectional_attention": True, "sliding_window": 512},
            [layer(head_dim=256, causal=False, window=257), layer(head_dim=256, causal=False)],
        ),
        ("gemma3_text", {"sliding_window_pattern": 1}, [layer(head_dim=256, scale=None)]),
        ("granite", {"attention_multiplier": 0.015625}, [layer(scale=0.015625)]),
        ("granite", {"attention_multiplier": 0.125}, [layer(scale=None)]),
        (
            "llama4_text",
            {"no_rope_layers": []},
            [layer(head_dim=128, mask="chunked:8192"), layer(head_dim=128)],
        ),
        ("llama4_text", {"attention_chunk_size": None}, [layer(head_dim=128)]),
        ("phi3", {"auto_map": {"AutoModel": "org/repo--modeling_phi3.Phi3Model"}}, [layer()]),
        ("llama", {"auto_map": {"AutoTokenizer": ["tokens.Tokenizer", None]}}, [layer()]),
        ("bert", {}, [layer(kv_heads=32, causal=False)]),
        ("bert", {"is_decoder": True}, [layer(kv_heads=32)]),
        ("falcon", {"num_kv_heads": 4}, [layer(kv_heads=1)]),
        ("falcon", {"num_kv_heads": 4, "new_decoder_architecture": True}, [layer(kv_heads=4)]),
    ],
)
def test_what_a_model_type_implies(model_type, keys, expected):
    assert list(read_layers({"model_type": model_type, **SIZE, **keys})) == expected


@pytest.mark.parametrize(
    ("model_type", "keys", "expected"),
    [
        (
            "qwen4_text",
            {},
            [("gated delta", 6), ("sparse", 2), ("indexer", 2), ("top-k selection", 2)],
        ),
        (
            "glm_moe_dsa",
            {"index_topk_pattern": "FSSSFSSS"},
            [("sparse", 8), ("indexer", 2), ("top-k selection", 2)],
        ),
        (
            "kimi_linear",
            {"linear_attn_config": {"kda_layers": [2, 3, 8]}},
            [("full", 5), ("gated delta", 3)],
        ),
        ("olmo_hybrid", {"num_hidden_layers": 3}, [("gated delta", 2), ("full", 1)]),
        ("minimax", {}, [("full", 4), ("lightning attention", 4)]),
        ("nemotron_h", {"hybrid_override_pattern": "M-M*EM"}, [("full", 1), ("Mamba", 3)]),
        ("gemma4_text", {}, [("sliding window", 6), ("full", 2)]),  # the last is always full
        ("gemma3", {"text_config": SIZE}, [("sliding window", 7), ("full", 1), ("vision", None)]),
        (
            "gemma4",
            {"text_config": SIZE, "vision_config": None, "audio_config": {"num_hidden_layers": 12}},
            [("sliding window", 6), ("full", 2), ("audio", 12)],
        ),
    ],
)
def test_every_layer_is_counted_or_named(model_type, keys, expected):
    assert counts_of(read_config("any", {"model_type": model_type, **SIZE, **keys})) == expected


def test_pooled_keys_join_the_window_in_one_list():
    config = {"model_type": "deepseek_v4", **SIZE, "compress_ratios": [0, 4, 128] * 3}
    kinds = read_config("any", config).kinds
    assert [kind.layers for kind in kinds] == [3, 3, 3, 2]  # the ninth entry is no layer's
    window, chosen, indexer, pooled = (kind.layer for kind in kinds)
    assert indexer == IndexerLayer(heads=64, head_dim=128, pool=4)
    axes = [each.axes(8192, reads_a_cache=True) for each in (window, chosen, pooled)]
    assert [(x.get("window"), x.get("top_k")) for x in axes] == [
        (128, None),
        (None, 640),
        (None, 192),
    ]
    assert chosen.cache_bytes(8192, 2) == (128 + 2048) * 512 * 2


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model_type": "gpt2", "n_embd": 768, "n_head": 12}, layer(12, 12, 64)),
        ({"model_type": "gpt_bigcode", "n_embd": 6144, "n_head": 48}, layer(48, 1, 128)),
        ({"model_type": "distilbert", "dim": 768, "n_heads": 12}, layer(12, 12, 64, False)),
        ({"model_type": "bloom", "n_embed": 1024, "n_head": 16}, layer(16, 16, score="alibi")),
        ({"model_type": "mpt", "d_model": 1024, "n_heads": 16}, layer(16, 16, score="alibi")),
        ({"model_type": "llava", "text_config": {"model_type": "llama"}}, layer(32, 32, 128)),
    ],
)
def test_other_key_names(config, expected):
    assert read_layers(config) == (expected,)


def test_a_text_config_that_omits_its_defaults():
    text = {"hidden_size": 2560, "num_hidden_layers": 34, "sliding_window": 1024}
    layers = read_layers({"model_type": "gemma3", "text_config": text})
    assert layers == sliding_then_full(layer(8, 4, 256), 1024)


@pytest.mark.parametrize(
    ("keys", "scale", "absorbed_scale"),
    [
        ({}, None, MLA_SCALE),
        ({"rope_scaling": {"type": "yarn", "factor": 40}}, None, MLA_SCALE),
        (
            {"rope_parameters": {"rope_type": "yarn", "factor": 40, "mscale_all_dim": 1}},
            DEEPSEEK_SCALE,
            DEEPSEEK_SCALE,
        ),
    ],
)
def test_both_forms_of_mla_have_one_scale(keys, scale, absorbed_scale):
    (mla,) = read_layers({"model_type": "kimi_k2", "num_attention_heads": 64, **keys})
    assert (mla.scale, mla.absorbed.scale) == (scale, absorbed_scale)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"model_type": "rwkv"}, 'model_type is "rwkv"'),
        ({"model_type": None}, "model_type is null"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "is_encoder_decoder is true"),
        ({"model_type": "deepseek_v3", "index_topk": 2048}, "index_topk is 2048"),
        ({"model_type": "bert", "position_embedding_type": "relative_key"}, "position_embedding"),
        ({"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse"),
        ({"model_type": "falcon", "alibi": True}, "alibi is true"),
        ({"model_type": "mpt", "attn_config": {"alibi_bias_max": 16}}, "attn_config.alibi_bias"),
        ({"model_type": "gemma4_text", "use_bidirectional_attention": "all"}, "use_bidirectional"),
        (
            {"model_type": "gemma4_text", "per_layer_config": {"3": {"skip": ["attention"]}}},
            "config.3 is",
        ),
        ({"model_type": "mistral", "is_causal": False}, "one side"),
        ({"model_type": "glm_moe_dsa", "indexer_types": ["full"]}, "indexer_types is"),
        ({"model_type": "gemma", "use_bidirectional_attention": True}, "use_bidirectional"),
        ({"model_type": "llava", "text_config": {}, "is_causal": False}, "is_causal is false"),
        ({"model_type": "qwen2_moe", "layer_types": [SLIDING]}, "use_sliding_window is false"),
        ({"model_type": "gemma3"}, "text_config is missing"),
        ({"model_type": "llava", "text_config": {"head_dim": 0}}, "text_config.head_dim is 0"),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "M-"}, "no layer has attention"),
        ({"model_type": "gpt_oss", "layer_types": ["mamba"]}, 'layer_types is ["mamba"]'),
        ({"model_type": "gemma2", "num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        ({"model_type": "granite", "attention_multiplier": float("nan")}, "multiplier is NaN"),
        ({"auto_map": {"AutoModel": "modeling_mine.Model"}}, "auto_map is"),
        ({"layer_types": [FULL, SLIDING]}, "layer_types is"),
        ({"sliding_window": 4096}, "sliding_window is 4096"),
        ({"num_attention_heads": "32"}, 'num_attention_heads is "32"'),
        ({"num_key_value_heads": True}, "num_key_value_heads is true"),
        ({"num_key_value_heads": 5}, "a multiple of the 5 KV heads"),
        ({"hidden_size": 2050}, "hidden_size is 2050"),
    ],
)
def test_a_refusal_names_the_key_and_the_way_out(tmp_path, keys, reason):
    path = write(tmp_path / "config.json", LLAMA | keys)
    with pytest.raises(ValueError, match=r"\A.* by hand\Z") as error:
        read_model(path)
    assert str(error.value).startswith(f"{path}: ")
    assert reason in str(error.value)


KEYS = sorted(
    {*SIZE, *(key for family in FAMILIES.values() for key in family.defaults)}
    | {"model_type", "text_config", "layer_types", "no_rope_layers", "auto_map", "rope_scaling"}
    | {"per_layer_config", "indexer_types", "compress_ratios", "linear_attn_config", "kda_layers"}
    | {"hybrid_override_pattern", "sparse_attention_config", "vision_config", "compress_rates"}
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=3,
)


@given(st.sampled_from([*FAMILIES, *WRAPPERS]), st.sampled_from(KEYS), JSON)
def test_any_value_is_read_or_refused_in_one_line(model_type, key, value):
    try:
        assert read_layers({"model_type": model_type, **SIZE, key: value})
    except ValueError as error:
        assert "\n" not in str(error)
        assert str(error).endswith("by hand")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not JSON"),
        (b"\x80\x02weights", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "not a JSON object"),
    ],
    ids=["empty", "binary", "deep", "list"],
)
def test_a_file_that_is_not_a_config(tmp_path, content, reason):
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(ValueError, match=reason):
        read_model(tmp_path)


def test_a_huge_file_is_not_loaded(tmp_path):
    with (tmp_path / "config.json").open("wb") as file:
        file.truncate(17 * 2**20)
    with pytest.raises(ValueError, match="larger than 16 MB"):
        read_model(tmp_path)


def test_a_folder_without_a_config(tmp_path):
    with pytest.raises(ValueError, match=r"config\.json: no such file"):
        read_model(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark(tmp_path, encoding):
    assert layers_of(read_model(write(tmp_path / "m.json", encoding=encoding))) == (layer(),)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("Llama-3.1-8B.json", "Llama-3.1-8B"),
        ("Llama-3.1-8B/config.json", "Llama-3.1-8B"),
        ("my model (v2).json", "my-model-v2"),
        ("模型.json", "model"),
        ("models--Qwen--Qwen3-8B/snapshots/9c925d/config.json", "Qwen3-8B"),
        ("models--gpt2/snapshots/607a30/config.json", "gpt2"),
    ],
)
def test_names(tmp_path, path, name):
    assert read_model(write(tmp_path / path)).name == name


def test_the_name_of_a_linked_config_in_the_current_folder(tmp_path, monkeypatch):
    snapshot = tmp_path / "models--org--tiny/snapshots/abc"
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").symlink_to(write(tmp_path / "blobs/123"))
    monkeypatch.chdir(snapshot)
    assert read_model(Path()).name == "tiny"


@pytest.mark.parametrize(("tp", "heads", "kv_heads"), [(1, 32, 8), (4, 8, 2), (16, 2, 1)])
def test_shard(tp, heads, kv_heads):
    assert layer(window=128).shard(tp) == layer(heads, kv_heads, window=128)


def test_shard_keeps_the_whole_latent_on_each_rank():
    mla = PRESETS["deepseek-v3"].kinds[0].layer.shard(8)
    assert (mla.heads, mla.kv_heads) == (16, 16)
    assert (mla.absorbed.heads, mla.absorbed.kv_heads, mla.absorbed.head_dim) == (16, 1, 576)


@pytest.mark.parametrize(
    ("tp", "reason"), [(0, "at least 1"), (3, "40 heads"), (5, "8 KV heads"), (20, "8 KV heads")]
)
def test_a_tp_that_does_not_divide(tp, reason):
    with pytest.raises(ValueError, match=reason):
        layer(40, 8).shard(tp)


def test_the_package_needs_only_the_standard_library():
    folder = Path(models.__file__).parents[1]
    code = f"import sys; sys.path.append({str(folder)!r}); import models"
    subprocess.run([sys.executable, "-I", "-S", "-B", "-c", code], check=True)
