"""`attn_implementation="attnkernels"`, against eager attention on small models."""

import copy

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from attnkernels import naive_attention
from attnkernels.transformers import attend, masks
from flash.exactness import DEVICE, needs_hopper, random_inputs

TOKENS = 40
SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = SIZES | {"intermediate_size": 16, "num_key_value_heads": 1, "head_dim": 16}
HYBRID = DECODER | {
    "num_hidden_layers": 2,
    "sliding_window": 9,
    "layer_types": ["sliding_attention", "full_attention"],
}
CONFIGS = {
    "llama": DECODER,
    "gemma2": HYBRID | {"attn_logit_softcapping": 1.0},
    "gpt_oss": HYBRID | {"num_local_experts": 2, "num_experts_per_tok": 1},
    "modernbert": SIZES | {"num_hidden_layers": 2, "local_attention": 10, "intermediate_size": 16},
    "t5": {"vocab_size": 50, "d_model": 32, "d_kv": 16, "num_layers": 1, "num_heads": 1, "d_ff": 8},
    "bloom": SIZES,  # which has attention of its own
}


def pair_of(name, kind=AutoModel, **changes):
    """The same weights, with eager attention and with ours."""
    sizes = CONFIGS[name] | {"pad_token_id": 0, "initializer_range": 0.2} | changes
    models = []
    for implementation in ("eager", "attnkernels"):
        torch.manual_seed(0)
        config = AutoConfig.for_model(name, **copy.deepcopy(sizes))
        models.append(
            kind.from_config(config, attn_implementation=implementation).to(DEVICE).eval()
        )
    return models


def padded_batch():
    tokens = torch.randint(3, 50, (2, TOKENS), generator=torch.Generator().manual_seed(0))
    real = torch.ones_like(tokens)
    real[0, :7] = real[1, -5:] = 0
    return {"input_ids": tokens.to(DEVICE), "attention_mask": real.to(DEVICE)}


def output_and_gradients(model, inputs):
    out = model(**inputs).last_hidden_state
    out = out[inputs["attention_mask"] > 0] if "attention_mask" in inputs else out
    weights = [each for each in model.parameters() if each.requires_grad]
    return out, torch.autograd.grad(out.sin().mean(), weights, materialize_grads=True)


def assert_alike(found, expected):
    torch.testing.assert_close(found, expected, atol=5e-5, rtol=1e-3)


@pytest.fixture(params=["as a bias", "as a mask"])
def padding(request, monkeypatch):
    """As in a short batch, and as in a long one."""
    if request.param == "as a mask":
        monkeypatch.setattr(masks, "PAIRS_WORTH_SORTING", 0)


@pytest.mark.usefixtures("padding")
@pytest.mark.parametrize("name", ["gemma2", "gpt_oss", "modernbert", "t5", "bloom"])
def test_a_batch_that_is_padded_on_both_sides(name):
    eager, ours = pair_of(name)
    inputs = padded_batch()
    if name == "t5":
        inputs["decoder_input_ids"] = inputs["input_ids"]
    if name == "modernbert":  # models pass on what a processor gave them and they have no use for
        inputs |= {"token_type_ids": inputs["input_ids"] % 2, "image_sizes": torch.ones(2, 2)}
    assert_alike(output_and_gradients(ours, inputs), output_and_gradients(eager, inputs))


@pytest.mark.parametrize("lengths", [(25, 15), (4, 3)])
@pytest.mark.parametrize("use_cache", [False, True])
def test_packed_sequences_do_not_see_one_another(lengths, use_cache):
    eager, ours = pair_of("llama")
    tokens = padded_batch()["input_ids"][:1, : sum(lengths)]
    packing = {"position_ids": torch.cat([torch.arange(n, device=DEVICE) for n in lengths])[None]}
    if use_cache:  # transformers then leaves the positions out of the mask
        starts = torch.tensor([0, *lengths], device=DEVICE).cumsum(0).int()
        packing |= {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts}
    apart = [eager(each).last_hidden_state for each in tokens.split(lengths, 1)]
    assert_alike(ours(tokens, use_cache=use_cache, **packing)[0], torch.cat(apart, 1))


def test_a_prefix_that_sees_itself_whole():
    inputs, outputs = padded_batch(), []
    blocks = torch.where(torch.arange(TOKENS, device=DEVICE) < 20, 0, -1).expand(2, -1)
    for model in pair_of("llama"):
        embeds, padding = model.embed_tokens(inputs["input_ids"]), inputs["attention_mask"]
        mask = transformers.masking_utils.create_causal_mask(
            model.config, embeds, padding, None, block_sequence_ids=blocks
        )
        outputs.append(model(inputs_embeds=embeds, attention_mask=mask)[0][padding > 0])
    assert_alike(*outputs)


@pytest.mark.parametrize(
    ("cache", "unpadded"), [("dynamic", [1]), ("dynamic", [0, 1]), ("static", [1])]
)
def test_generating(cache, unpadded):
    inputs = padded_batch()
    inputs["attention_mask"][unpadded] = 1
    options = {"cache_implementation": cache, "disable_compile": True, "max_new_tokens": 3}
    options |= {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}
    eager, ours = pair_of("gemma2", AutoModelForCausalLM)
    assert_alike(*(model.generate(**inputs, **options).logits for model in (ours, eager)))


def test_a_model_may_compute_with_the_mask_of_a_step_that_hides_nothing():
    """As DeepSeek-V4 and T5Gemma 2 do."""
    model = pair_of("llama")[1]
    embeds = torch.zeros(2, 1, 32, device=DEVICE)
    mask = transformers.masking_utils.create_causal_mask(model.config, embeds, None, None)
    assert torch.cat([mask, mask], -1).tolist() == [[[[0, 0]]]] * 2


def test_the_mask_is_sorted_once_and_never_written_out(monkeypatch):
    calls, sort = [], masks.as_mask
    monkeypatch.setattr(masks, "PAIRS_WORTH_SORTING", 0)
    monkeypatch.setattr(masks, "as_mask", lambda *a: calls.append(a[0].shape) or sort(*a))
    monkeypatch.delattr(masks, "_written_out")
    ours = pair_of("llama", num_hidden_layers=2)[1].train()
    ours.gradient_checkpointing_enable({"use_reentrant": True})
    ours(**padded_batch()).last_hidden_state.sum().backward()
    assert calls == [(2, 1, 1, TOKENS)]


def test_chosen_keys_and_a_sink_for_each_query():
    q, k, v, _ = random_inputs(2, 5, 16, dtype=torch.float32)
    chosen = torch.tensor([[[0, 4, -1], [1, 2, 3]]], device=DEVICE)
    seen = torch.tensor([[1, 0, 0, 0, 1], [0, 0, 1, 1, 0]], device=DEVICE) > 0
    allowed, sinks = torch.arange(5, device=DEVICE) != 1, torch.tensor([0.5, 2.0], device=DEVICE)
    out, _ = attend(None, q, k, v, allowed, indices=chosen, sinks=sinks.view(1, 2, 1, 1))
    assert_alike(out, naive_attention(q, k, v, mask=seen, sinks=sinks).transpose(1, 2))


def test_a_causal_module_that_passes_no_mask_is_refused():
    (q, k, v, _), module = random_inputs(4, 4, 16), torch.nn.Module()
    module.is_causal = True
    with pytest.raises(NotImplementedError, match="no mask"):
        attend(module, q, k, v, None)
    out, _ = attend(module, q, k, v, None, is_causal=True)
    assert torch.equal(out[:, 0], v[:, :, 0])


def test_dropout_is_for_training():
    ours, inputs = pair_of("llama", attention_dropout=0.5)[1], padded_batch()
    with torch.no_grad():
        assert not torch.equal(ours(**inputs)[0], ours.train()(**inputs)[0])


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=needs_hopper)])
@pytest.mark.parametrize(
    ("packed", "padding"),
    [(False, "as a bias"), (False, "as a mask"), (True, "as a mask")],
    indirect=["padding"],
)
@pytest.mark.usefixtures("padding")
def test_a_model_compiles_as_one_graph(backend, packed, monkeypatch):
    monkeypatch.delattr(masks, "_written_out")
    (eager, ours), inputs = pair_of("llama"), padded_batch() | {"use_cache": False}
    if packed:
        inputs["position_ids"] = inputs.pop("attention_mask").cumsum(1) % 25
    compiled = torch.compile(ours, fullgraph=True, backend=backend)
    assert_alike(output_and_gradients(compiled, inputs), output_and_gradients(eager, inputs))


def test_a_model_can_be_exported():
    eager, ours = pair_of("llama", use_cache=False)
    inputs = padded_batch()
    exported = torch.export.export(ours, (), inputs).module()
    found, expected = (model(**inputs)[0] for model in (exported, eager))
    real = inputs["attention_mask"] > 0
    assert_alike(found[real], expected[real])


@pytest.mark.parametrize("argument", ["output_attentions", "top_k_keys"])
def test_an_argument_that_it_cannot_honour_is_an_error(argument):
    with pytest.raises(NotImplementedError, match=argument):
        pair_of("llama")[1](**padded_batch(), **{argument: True})
