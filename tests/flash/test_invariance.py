"""With `batch_invariant`, a token gets the same bits in training, in prefill and in decoding."""

import pytest
import torch

from attnkernels import flash_attention, flash_attention_varlen
from flash.batches import random_batch
from flash.exactness import DEVICE, PATHS, assert_exact, needs_hopper, random_inputs

ON_GPU = DEVICE == "cuda"
LENGTH, OTHER, CHUNK = (2900, 9000, 333) if ON_GPU else (150, 70, 21)
FP8 = torch.float8_e4m3fn
on_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
LAYERS = [
    pytest.param(64, 64, torch.float16, {}, id="plain"),
    pytest.param(
        96,
        96,
        torch.float16,
        {"window": LENGTH // 3, "softcap": 20.0, "sinks": True},
        id="features",
    ),
    pytest.param(128, 128, torch.bfloat16, {}, id="d=128", marks=on_gpu),
    pytest.param(192, 128, torch.bfloat16, {}, id="d=192", marks=on_gpu),
    pytest.param(256, 256, torch.bfloat16, {}, id="d=256", marks=on_gpu),
    pytest.param(512, 512, torch.bfloat16, {}, id="d=512", marks=on_gpu),
    pytest.param(576, 512, torch.bfloat16, {}, id="latent", marks=on_gpu),
]


def assert_invariant(dim, value_dim, dtype, options, *, kv_dtype=None, page_sizes=(None, 16)):
    shape = {"value_dim": value_dim, "heads": 6, "kv_heads": 2, "dtype": dtype}
    options = {**options, "causal": True, "return_lse": True, "batch_invariant": True}
    if options.get("sinks"):
        options["sinks"] = torch.arange(6.0, device=DEVICE)

    def attend(attention, q, k, v, **lengths):
        k, v = k.to(kv_dtype or dtype), v.to(kv_dtype or dtype)
        return attention(q, k, k[..., :value_dim] if dim == 576 else v, **options, **lengths)

    q, k, v, _ = random_inputs(LENGTH, LENGTH, dim, batch=2, **shape)
    q[:, ::2] *= 8
    in_training = [each[1].detach() for each in attend(flash_attention, q.requires_grad_(), k, v)]
    q, k, v = q.detach()[1:], k[1:], v[1:]

    for count, end in ((1, LENGTH), (1, LENGTH // 2 + 3), (CHUNK, LENGTH - 5)):
        expected = [each[:, end - count : end] for each in in_training]
        own = q[:, :, end - count : end], k[:, :, :end], v[:, :, :end]
        assert all(map(torch.equal, (each[0] for each in attend(flash_attention, *own)), expected))

        own_q, own_k, own_v = (each[0].transpose(0, 1) for each in own)
        for page_size in page_sizes:
            batch = random_batch([1, count], [OTHER, end], dim, page_size=page_size, **shape)
            (all_q, all_k, all_v, _), lengths = batch
            keys = torch.arange(end, device=DEVICE)
            if page_size:
                slots = lengths["page_table"][1, keys // page_size], keys % page_size
            else:
                slots = OTHER + keys
            all_q[1:], all_k[slots], all_v[slots] = own_q, own_k, own_v
            out, lse = attend(flash_attention_varlen, all_q, all_k, all_v, **lengths)
            assert all(map(torch.equal, (out[1:].transpose(0, 1), lse[:, 1:]), expected))


@pytest.mark.parametrize("path", [None, pytest.param("portable", marks=needs_hopper)])
@pytest.mark.parametrize(("dim", "value_dim", "dtype", "options"), LAYERS)
def test_a_token_has_the_same_bits_however_it_is_batched(dim, value_dim, dtype, options, path):
    assert_invariant(dim, value_dim, dtype, {**options, "path": path})


@on_gpu
@pytest.mark.parametrize(
    ("dtype", "kv_dtype"), [(torch.float32, None), (torch.bfloat16, FP8)], ids=["fp32", "fp8 cache"]
)
def test_in_other_types_and_with_pages_of_one_key(dtype, kv_dtype):
    assert_invariant(64, 64, dtype, {}, kv_dtype=kv_dtype, page_sizes=(1,))


@pytest.mark.parametrize("path", PATHS)
def test_it_is_as_exact_in_both_passes(path):
    assert_exact(random_inputs(70, 200, 64), causal=True, batch_invariant=True, path=path)


@needs_hopper
def test_a_layout_that_would_change_the_path_is_refused():
    (q, k, v, _), lengths = random_batch([1], [40], 64, page_size=4)
    with pytest.raises(NotImplementedError, match=r'page_size of at least 16.*path="portable"'):
        flash_attention_varlen(q, k, v, batch_invariant=True, **lengths)


def test_it_must_be_true_or_false():
    with pytest.raises(TypeError, match="batch_invariant must be True or False, not 'no'"):
        flash_attention(*random_inputs(4, 4, 16)[:3], batch_invariant="no")
