"""What users take for granted: the same bits, full accuracy, and any values that torch takes."""

import math

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnkernels import flash_attention, flash_attention_varlen, naive_attention
from flash.batches import random_batch
from flash.exactness import (
    DEVICE,
    PATHS,
    assert_exact,
    differentiate,
    needs_hopper,
    random_inputs,
)

pytestmark = pytest.mark.usefixtures("lazy_shift")
both_paths = pytest.mark.parametrize("path", PATHS)
ON_GPU = DEVICE == "cuda"
WIDE = torch.bfloat16 if ON_GPU else torch.float32  # the interpreter cannot multiply bf16
KEYS = 1500 if ON_GPU else 150


def assert_within_a_step(out, q, k, v, **options):
    exact = naive_attention(q.double(), k.double(), v.double(), **options)
    assert (out - exact).abs().max() <= torch.finfo(torch.bfloat16).eps * v.abs().max()


@needs_hopper
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_packed_call_gives_the_same_bits_whichever_block_takes_a_tile(dtype):
    lengths = list(range(200, 3000, 70))
    (q, k, v, _), packing = random_batch(lengths, lengths, 128, heads=16, dtype=dtype)
    q[:, ::3] *= 40
    first, *others = (flash_attention_varlen(q, k, v, causal=True, **packing) for _ in range(4))
    assert all(torch.equal(first, other) for other in others)


@needs_hopper
@pytest.mark.parametrize("page_size", [None, 16])
@pytest.mark.parametrize("causal", [False, True])
def test_flat_scores_in_a_wide_window_with_a_few_keys_that_stand_out(causal, page_size):
    (q, k, v, _), packing = random_batch(
        [3000, 1111], [3300, 1111], 128, heads=16, page_size=page_size, dtype=torch.bfloat16
    )
    k.flatten(0, -3)[::401] *= 8  # each lies at some rows' edge
    tiles = {"block_m": 128, "block_n": 128, "num_warps": 8}
    assert_exact((q, k, v, None), causal=causal, window=600, path="hopper", **tiles, **packing)


@needs_hopper
@pytest.mark.parametrize("size", [1, 8])
def test_no_request_depends_on_the_values_of_another(size):
    q, k, v, _ = random_inputs(2048, 2048, 128, batch=8, heads=16, dtype=torch.bfloat16)
    q[-1] *= size
    before = flash_attention(q, k, v, causal=True)[-1]
    q[:-1] *= 40
    assert torch.equal(before, flash_attention(q, k, v, causal=True)[-1])


def errors_over_cudnns(inputs, causal, path):
    def cudnn(q, k, v):
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    exact = differentiate(naive_attention, *(t.double() for t in inputs), causal=causal)
    ours = differentiate(flash_attention, *inputs, causal=causal, path=path)
    compared = zip(ours, differentiate(cudnn, *inputs), exact, strict=True)
    return [float((a - right).norm() / (b - right).norm()) for a, b, right in compared]


@needs_hopper
@both_paths
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("causal", [False, True])
def test_the_error_is_within_a_tenth_of_cudnns(path, dtype, causal):
    q, *others = random_inputs(2048, 2048, 128, heads=16, dtype=dtype)
    for size in (1, 1.2, 1.4, 1.7, 2, 3, 4, 8, 30, 100):
        ratios = errors_over_cudnns((q * size, *others), causal, path)
        assert max(ratios) <= 1.1, (size, ratios)


@both_paths
def test_a_key_that_takes_all_the_weight_gives_its_own_value(path):
    """At scores like those of pythia's last layers, the shift's rounding shows in fp16."""
    q, k, v, _ = random_inputs(200 if ON_GPU else 30, KEYS, 64)
    q[..., 0], k[..., 0] = 800 + 50 * q[..., 0], 0
    k[:, :, KEYS // 2, 0] = 900
    assert torch.equal(flash_attention(q, k, v, path=path), v[:, :, [KEYS // 2]].expand_as(q))


@both_paths
@pytest.mark.parametrize(("queries", "options"), [(200, {}), (1, {}), (200, {"scale": -0.1})])
def test_scores_so_large_that_their_step_would_overflow(path, queries, options):
    q, k, v, _ = random_inputs(queries if ON_GPU else min(queries, 9), KEYS, 64, dtype=WIDE)
    for value in (1.5e3, 3e4, 1.1e5, 3e14):
        equal = [torch.full_like(each, value).bfloat16().to(WIDE) for each in (q, k)]
        out = flash_attention(*equal, v, path=path, **options)
        assert_within_a_step(out, 0 * q, k, v)  # even float64's rounding could break these ties
        large = q * value, k * value, v
        out, lse = flash_attention(*large, return_lse=True, path=path, **options)
        assert_within_a_step(out, *large, **options)
        scores = large[0].double() @ large[1].double().mT * options.get("scale", 1 / 8)
        torch.testing.assert_close(lse.double(), scores.logsumexp(-1), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("queries", "keys", "dim", "size"),
    [
        (4, 100, 64, 30),
        (4, 3, 64, 3),
        pytest.param(4, 100, 128, 8, marks=pytest.mark.thorough),
        pytest.param(4, 100, 256, 8, marks=pytest.mark.thorough),
        pytest.param(65, 100, 256, 8, marks=pytest.mark.thorough),
    ],
)
def test_fp32_on_a_handful_of_rows_whose_weight_is_on_a_few_keys(queries, keys, dim, size):
    for seed in range(300 if ON_GPU else 12):
        q, *others = random_inputs(queries, keys, dim, dtype=torch.float32, seed=seed)
        assert_exact((q * size, *others))


@pytest.mark.parametrize(("queries", "dim"), [(9, 64), (9, 256), (65, 256)])
def test_fp32_gradients_of_huge_scores(queries, dim):
    q, k, v, d_out = random_inputs(queries, 150, dim, heads=1, dtype=torch.float32)
    for value in (3e4, 3e14):
        assert_exact((q * value, k * value, v, d_out))


@both_paths
@pytest.mark.parametrize("dim", [64, 128, 256, 512] if ON_GPU else [24])
@pytest.mark.parametrize("causal", [False, True])
def test_16_bit_gradients_of_huge_scores(path, dim, causal):
    queries, dtype = (KEYS, torch.bfloat16) if ON_GPU else (9, torch.float16)
    q, k, v, d_out = random_inputs(queries, KEYS, dim, batch=8 if ON_GPU else 1, dtype=dtype)
    for value in (1e3, 1e4, 1e6) if ON_GPU else (1e3, 1e4):
        inputs = q * value, k * value, v, d_out
        _, d_q, d_k, d_v = differentiate(flash_attention, *inputs, causal=causal, path=path)
        exact = differentiate(naive_attention, *(each.double() for each in inputs), causal=causal)
        # Two scores that tie within fp32's step may share their weight otherwise.
        for found, true, size in (
            (d_q, exact[1], value),
            (d_k, exact[2], value),
            (d_v, exact[3], 1),
        ):
            is_off = (found - true).abs() > 0.01 * (size + true.abs())
            assert found.isfinite().all() and is_off.any(-1).float().mean() <= 1e-3


@both_paths
def test_huge_scores_in_one_request_change_no_gradient_of_another(path):
    q, k, v, d_out = random_inputs(200 if ON_GPU else 30, KEYS, 64, batch=2, heads=1)
    # Scores of 3,200 are not to be mended. One key has nearly all the weight, so it would show.
    q[0, ..., 0] = k[0, ..., 0] = 160
    k[0, :, 7, 0] += 0.75 if ON_GPU else 0.625
    options = {"path": path, "deterministic": True}
    before = differentiate(flash_attention, q, k, v, d_out, **options)
    q[1], k[1] = q[1] * 1e3, k[1] * 1e3
    after = differentiate(flash_attention, q, k, v, d_out, **options)
    assert all(torch.equal(a[0], b[0]) for a, b in zip(before, after, strict=True))


@both_paths
def test_a_huge_score_among_flat_ones(path):
    q, k, v, _ = random_inputs(200 if ON_GPU else 9, KEYS, 64, dtype=WIDE)
    q[..., 0], k[..., 0] = 0, 0
    q[:, :, ::5, 0], k[:, :, KEYS // 2, 0] = 3e5, 3e5
    assert_within_a_step(flash_attention(q, k, v, path=path), q, k, v)


@both_paths
@pytest.mark.parametrize("softcap", [None, 50.0])
def test_values_at_both_ends_of_the_range(path, softcap):
    q, k, v, _ = random_inputs(200 if ON_GPU else 9, KEYS, 64, dtype=WIDE)
    q[..., 0] = 8
    for rise in (0, 3, 60):  # in nats, from the first key to the last
        k[..., 0] = torch.linspace(0, rise, KEYS)
        for power in (-122, -110, 80, 115):
            scaled = v * 2.0**power
            out = flash_attention(q, k, scaled, softcap=softcap, path=path)
            assert_within_a_step(out, q, k, scaled, softcap=softcap)


@both_paths
@pytest.mark.parametrize("page_size", [16, 32])
def test_pages_behind_a_window_may_be_freed(path, page_size):
    queries, keys, window = [1, 5, 70], [400, 333, 290], 100
    (q, k, v, _), packing = random_batch(queries, keys, 64, page_size=page_size)
    options = {"causal": True, "window": window, "path": path, **packing}
    intact = flash_attention_varlen(q, k, v, **options)
    for row, count, length in zip(packing["page_table"], queries, keys, strict=True):
        freed = row[: (length - count - window + 1) // page_size]
        k[freed] = v[freed] = math.nan
    assert torch.equal(flash_attention_varlen(q, k, v, **options), intact)
