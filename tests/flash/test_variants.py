"""What today's models add to attention: capped scores, sinks, other head sizes for V, and FP8."""

import pytest
import torch

from attnkernels import flash_attention, flash_attention_varlen, naive_attention
from flash.batches import random_batch
from flash.exactness import (
    DEVICE,
    PATHS,
    assert_exact,
    assert_within_tolerance,
    needs_hopper,
    random_inputs,
)

pytestmark = pytest.mark.usefixtures("lazy_shift")
both_paths = pytest.mark.parametrize("path", PATHS)
LONG = 2300 if DEVICE == "cuda" else 70
FP8 = torch.float8_e4m3fn


@both_paths
@pytest.mark.parametrize(("q_len", "kv_len"), [(LONG, LONG), (2, 1100), (40, 9)])
def test_softcap_and_sinks_in_both_passes(path, q_len, kv_len):
    q, k, v, d_out = random_inputs(q_len, kv_len, 64, heads=3, kv_heads=1)
    sinks = torch.tensor([-torch.inf, 2.0, 7.0], device=DEVICE)
    sinks[0] = -200 if q_len > kv_len else sinks[0]
    assert_exact((8 * q, k, v, d_out), causal=True, softcap=5.0, sinks=sinks, path=path)


def test_a_wide_cap_keeps_the_precision_of_fp32():
    assert_exact(random_inputs(20, 40, 16, heads=1, dtype=torch.float32), softcap=50)


def test_sinks_alone_get_a_gradient_from_lse_too():
    q, k, v, _ = random_inputs(5, 70, 16, dtype=torch.float32)
    sinks = torch.nn.Parameter(torch.tensor([1.0, 4.0], device=DEVICE))
    _, without = flash_attention(q, k, v, return_lse=True)
    _, lse = flash_attention(q, k, v, sinks=sinks, return_lse=True)
    expected = torch.logaddexp(without, sinks[:, None])
    torch.testing.assert_close(lse, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), sinks) for x in (lse, expected)))


@both_paths
@pytest.mark.parametrize(
    ("dim", "value_dim"), [(192, 128), (32, 80)] + [(256, 128)] * (DEVICE == "cuda")
)
def test_another_head_size_for_v_in_both_passes(path, dim, value_dim):
    inputs = random_inputs(LONG, LONG, dim, value_dim=value_dim, heads=1, layout="bshd")
    assert_exact(inputs, causal=True, path=path)


@both_paths
@pytest.mark.parametrize("heads", [16, 128] if DEVICE == "cuda" else [3])
@pytest.mark.parametrize("page_size", [None, 64] if DEVICE == "cuda" else [16])
def test_latent_decoding(path, heads, page_size):
    shape = {"heads": heads, "kv_heads": 1, "page_size": page_size}
    (q, k, *_), lengths = random_batch([1, 2, 1], [3 * LONG, 40, 1], 576, **shape)
    assert_exact((q, k, k[..., :512], None), **lengths, causal=True, scale=0.07, path=path)


@pytest.mark.parametrize("queries", [1, 20] if DEVICE == "cuda" else [1])
def test_dense_latent_attention_and_its_look_alike(queries):
    q, k, v, _ = random_inputs(queries, 2 * LONG, 576, batch=2, heads=4, kv_heads=1)
    for source in (k, v):
        assert_exact((q, k, source[..., :512], None))


def quantised(tensor, sign=1):
    factor = sign * tensor.nan_to_num().abs().max().float() / 448
    return (tensor.float() / factor).to(FP8), factor


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_an_fp8_cache_under_queries_beyond_the_range_of_fp16(size):
    dtype = torch.bfloat16
    (q, k, v, _), lengths = random_batch(
        [1, 3], [600, 40], 32, kv_heads=1, page_size=16, dtype=dtype
    )
    (k, k_scale), (v, v_scale) = quantised(k / size, -1), quantised(v)
    q, options = q * size, {**lengths, "causal": True}
    scales = {"k_scale": k_scale, "v_scale": v_scale}
    exact = naive_attention(q.double(), k.double() * k_scale, v.double() * v_scale, **options)
    results = (f(q, k, v, **options, **scales) for f in (flash_attention_varlen, naive_attention))
    assert_within_tolerance("output", *results, exact)


@pytest.mark.parametrize(("queries", "dim"), [(2, 32), (16, 64), (70, 64), (70, 128)])
def test_an_fp8_cache_under_fp16_queries(queries, dim):
    q, k, v, _ = random_inputs(queries, 300, dim, kv_heads=1)
    (k, k_scale), (v, v_scale) = quantised(k), quantised(v)
    exact = naive_attention(q.double(), k.double() * k_scale, v.double() * v_scale)
    scales = {"k_scale": k_scale, "v_scale": v_scale}
    results = (f(q, k, v, **scales) for f in (flash_attention, naive_attention))
    assert_within_tolerance("output", *results, exact)


@needs_hopper
@pytest.mark.parametrize(("dim", "sign"), [(64, 1), (128, -1), (96, 1), (256, 1)])
@pytest.mark.parametrize("batch", [1, 6, 40])
def test_all_fp8_errs_no_more_than_rounding_the_weights_does(dim, sign, batch):
    q, k, v, _ = random_inputs(760, 1000, dim, batch=batch, heads=4, kv_heads=2)
    (q, q_scale), (k, k_scale), (v, v_scale) = quantised(2 * q, sign), quantised(k), quantised(v)
    out = flash_attention(q, k, v, causal=True, q_scale=q_scale, k_scale=k_scale, v_scale=v_scale)
    wide = q.double() * q_scale, k.double() * k_scale, v.double() * v_scale
    exact = naive_attention(*wide, causal=True)
    assert out.dtype == torch.bfloat16
    assert (out - exact).norm() <= torch.finfo(FP8).eps / 4 * exact.norm()


def along_the_keys(pattern, keys):
    position = torch.arange(keys, device=DEVICE)
    return {
        "rising": 0.6 * position,
        "falling": -0.6 * position,
        "leader in a middle block": 300.0 * (position == keys // 2),
        "ever higher leaders": (position % 100 == 7) * (keys - position) * 0.7,
        "all far below zero": -900.0 + 0.1 * position.flip(0),
    }[pattern]


@both_paths
@pytest.mark.parametrize("dtype", [torch.float16, *[torch.bfloat16] * (DEVICE == "cuda")])
@pytest.mark.parametrize(
    ("pattern", "window"),
    [
        ("rising", None),
        ("falling", None),
        ("falling", 200),
        ("leader in a middle block", None),
        ("ever higher leaders", None),
        ("all far below zero", None),
    ],
)
def test_scores_that_keep_moving_the_maximum(path, dtype, pattern, window):
    assert_follows_the_maximum(pattern, 64, dtype, window, path=path)


@needs_hopper
@pytest.mark.parametrize(
    ("pattern", "dtype", "window"),
    [
        ("rising", torch.float16, None),
        ("ever higher leaders", torch.bfloat16, None),
        ("leader in a middle block", torch.bfloat16, 700),
    ],
)
@pytest.mark.parametrize(
    ("dim", "block_m", "block_n"),
    [
        *[(dim, *tile) for dim in (64, 96, 128) for tile in ((64, 128), (128, 64), (128, 128))],
        *[(dim, 64, 64) for dim in (96, 128, 256)],
        *[(64, 192, 128), (96, 192, 64), (128, 192, 64), (256, 128, 64)],
    ],
)
def test_every_tile_that_may_be_chosen(pattern, dtype, window, dim, block_m, block_n):
    knobs = {"path": "hopper", "block_m": block_m, "block_n": block_n}
    assert_follows_the_maximum(pattern, dim, dtype, window, **knobs)


def assert_follows_the_maximum(pattern, dim, dtype, window, **knobs):
    keys = 1500 if DEVICE == "cuda" else 300
    q, k, v, _ = random_inputs(keys if DEVICE == "cuda" else 9, keys, dim, heads=1, dtype=dtype)
    q[..., 0], k[..., 0] = 0, along_the_keys(pattern, keys)
    q[:, :, ::3, 0] = 8  # the other rows of a warp keep their shift
    out = flash_attention(q, k, v, causal=True, window=window, **knobs)
    # Naive attention in the inputs' dtype rounds such scores away, so it is no yardstick.
    exact = naive_attention(q.double(), k.double(), v.double(), causal=True, window=window)
    assert (out - exact).abs().max() <= torch.finfo(dtype).eps * v.abs().max()
