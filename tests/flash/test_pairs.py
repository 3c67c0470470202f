"""A bias, ALiBi and dropout."""

from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from attnkernels import flash_attention, flash_attention_varlen, naive_attention
from flash.batches import drawn_bias, drawn_mask, random_batch
from flash.exactness import (
    DEVICE,
    NAMES,
    PATHS,
    assert_exact,
    assert_within_tolerance,
    differentiate,
    needs_hopper,
    random_inputs,
)

both_paths = pytest.mark.parametrize("path", PATHS)
ON_GPU = DEVICE == "cuda"
QUERIES, KEYS = (500, 720) if ON_GPU else (70, 80)


def slopes(*shape):
    return torch.logspace(0, -6, torch.Size(shape).numel(), 2, device=DEVICE).view(shape)


@both_paths
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 2, QUERIES, KEYS), {}),
        ((2, 1, 1, KEYS), {"causal": True, "softcap": 3.0}),
        ((QUERIES, KEYS), {"scale": -0.1}),
        ((2, 2, QUERIES, KEYS - 3), {"window": 66}),
    ],
)
def test_a_bias_with_any_broadcast_and_its_gradient(path, shape, options):
    inputs, bias = random_inputs(QUERIES, shape[-1], 64, batch=2, kv_heads=1), drawn_bias(*shape)
    bias[..., 3:9] = -torch.inf
    bias[..., 5:7, :] = -torch.inf
    assert len(assert_exact(inputs, bias=bias, path=path, **options)) == 5


@needs_hopper
@pytest.mark.parametrize(
    ("dim", "form"),
    [
        (128, lambda bias: bias),
        (128, lambda bias: bias.float()),
        (128, lambda bias: bias.mT.expand(3, -1, -1, -1)),
        (128, lambda bias: bias[:, :, :1]),
        (64, lambda bias: bias[..., :1]),
        (256, lambda bias: bias),
    ],
)
@pytest.mark.usefixtures("fused_launches")
def test_a_bias_in_any_layout_that_is_not_learnt(dim, form):
    inputs, bias = (
        random_inputs(1704, 1704, dim, batch=3, kv_heads=1),
        form(drawn_bias(2, 1704, 1704)[None]),
    )
    results = (
        differentiate(partial(attention, bias=bias), *(t.to(dtype) for t in inputs), causal=True)
        for attention, dtype in (
            (flash_attention, torch.float16),
            (naive_attention, torch.float16),
            (naive_attention, torch.float64),
        )
    )
    for name, *compared in zip(NAMES[:4], *results, strict=True):
        assert_within_tolerance(name, *compared)


def test_a_bias_in_fp32():
    inputs = random_inputs(40, 70, 16, dtype=torch.float32)
    assert_exact(inputs, bias=drawn_bias(40, 70, dtype=torch.float32), alibi=slopes(2))


@both_paths
@pytest.mark.parametrize("hidden", [-1e9, torch.finfo(torch.float32).min])
def test_rows_that_a_finite_bias_hides_whole_spoil_no_gradient(path, hidden):
    q, k, v, d_out = random_inputs(70, 80, 64, heads=1)
    bias = torch.zeros(70, 80, device=DEVICE)
    bias[:40] = hidden * torch.linspace(0.5, 1, 40, device=DEVICE)[:, None]
    d_out[:, :, :40] = 0
    found = differentiate(flash_attention, q, k, v, d_out, bias=bias, path=path)
    expected = differentiate(flash_attention, q[:, :, 40:], k, v, d_out[:, :, 40:])
    assert all(each.isfinite().all() for each in found)
    torch.testing.assert_close(found[2:4], expected[2:], atol=2e-3, rtol=0)


def test_the_gradient_of_a_bias_through_torch_func_and_in_a_fixed_order():
    (q, k, v, d_out), bias = random_inputs(20, 70, 16), drawn_bias(1, 70)
    expected = differentiate(flash_attention, q, k, v, d_out, bias=bias)[4]
    _, pull_back = torch.func.vjp(lambda bias: flash_attention(q, k, v, bias=bias), bias)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (pull_back(d_out)[0] for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(first, second)
    torch.testing.assert_close(first, expected)


@both_paths
@pytest.mark.parametrize(("causal", "shape"), [(True, (2,)), (False, (2, 2))])
def test_alibi(path, causal, shape):
    inputs = random_inputs(QUERIES, KEYS, 64, batch=2, kv_heads=1)
    assert_exact(inputs, alibi=slopes(*shape), causal=causal, path=path)


@both_paths
@pytest.mark.parametrize("page_size", [None, 16])
def test_alibi_and_a_two_sided_window_in_a_packed_batch(path, page_size):
    (*inputs, d_out), lengths = random_batch(
        [1, 70, 3], [90, 70, 40], 64, heads=3, kv_heads=1, page_size=page_size
    )
    inputs.append(None if page_size else d_out)
    assert_exact(inputs, alibi=slopes(3), window=(65, 20), path=path, **lengths)


@both_paths
def test_each_packed_request_may_have_slopes_of_its_own(path):
    inputs, lengths = random_batch([9, 0, 70, 0], [20, 5, 70, 3], 64, heads=2, kv_heads=1)
    out, *_ = assert_exact(inputs, alibi=slopes(4, 2), causal=True, path=path, **lengths)
    third = (
        each.transpose(0, 1)[None] for each in (inputs[0][9:], *(t[25:95] for t in inputs[1:3]))
    )
    alone = naive_attention(*third, causal=True, alibi=slopes(4, 2)[2])
    torch.testing.assert_close(out[9:], alone[0].transpose(0, 1), atol=4e-3, rtol=0)
    with pytest.raises(ValueError, match=r"alibi is \(3, 2\)"):
        assert_exact(inputs, alibi=slopes(3, 2), path=path, **lengths)


def kept_pairs(queries, keys, dropout, batch=1, heads=2, seed=0):
    """With equal scores, V picks out the weights."""
    q, k = (torch.zeros(batch, heads, n, 16, device=DEVICE).half() for n in (queries, keys))
    parts = []
    for one_hot in torch.eye(keys, device=DEVICE).half().split(256, 1):
        torch.manual_seed(seed)
        v = one_hot.expand(batch, heads, -1, -1)
        parts.append(flash_attention(q, k, v, dropout=dropout, path="portable") > 0)
    return torch.cat(parts, -1)


@both_paths
@pytest.mark.parametrize(
    ("dim", "long"), [(64, False), pytest.param(128, True, marks=needs_hopper)]
)
@pytest.mark.usefixtures("fused_launches")
def test_both_passes_drop_the_same_weights(path, dim, long, monkeypatch):
    queries, keys = (1700, 1800) if long else (QUERIES, KEYS)
    kept = kept_pairs(queries, keys, 0.25, batch=2)
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda p, share: p * kept / (1 - share))
    inputs = random_inputs(queries, keys, dim, batch=2, kv_heads=1)
    torch.manual_seed(0)
    assert_exact(inputs, dropout=0.25, causal=True, path=path)


def test_dropout_in_fp32(monkeypatch):
    kept = kept_pairs(20, 30, 0.5)
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda p, share: p * kept / (1 - share))
    torch.manual_seed(0)
    assert_exact(random_inputs(20, 30, 16, dtype=torch.float32), dropout=0.5)


def test_the_pattern_looks_like_fair_coins():
    size = 1024 if ON_GPU else 256
    coins = kept_pairs(size, size, 0.5).double() * 2 - 1
    other = kept_pairs(size, size, 0.5, seed=1).double() * 2 - 1
    products = [coins, coins * other, coins[:, 0] * coins[:, 1], (coins * coins.mT).triu(1)]
    for gap in (1, 2, 3, 8, 64):
        down, across = coins * coins.roll(gap, 2), coins * coins.roll(gap, 3)
        products += [down, across, down * down.roll(gap, 3), coins * coins.roll((gap, gap), (2, 3))]
    assert all(each.sum().abs() < 4.5 * each.abs().sum().sqrt() for each in products)
    assert not kept_pairs(20, 30, 1.0).any()


def test_dropout_follows_the_generator_and_checkpointing():
    inputs = random_inputs(20, 70, 16)

    def attention(*qkv):
        return flash_attention(*qkv, dropout=0.5)

    torch.manual_seed(3)
    first, second = (differentiate(attention, *inputs) for _ in range(2))
    torch.manual_seed(3)
    again = differentiate(lambda *qkv: checkpoint(attention, *qkv, use_reentrant=False), *inputs)
    assert all(map(torch.equal, first, again))
    assert not torch.equal(first[0], second[0])


@both_paths
def test_dropout_in_a_packed_batch(path):
    (q, k, v, d_out), lengths = random_batch([70, 70], [80, 80], 64, heads=1)
    q[70:], k[80:], v[80:] = q[:70], k[:80], v[:80]
    out, _, _, d_v = differentiate(
        flash_attention_varlen, q, k, v, d_out, dropout=0.5, path=path, **lengths
    )
    assert not torch.equal(out[:70], out[70:])
    # The output is linear in V, so these agree only if both passes drop the same weights.
    forward, backward = (a.double().mul(b).sum() for a, b in ((out, d_out), (v, d_v)))
    assert abs(forward - backward) < 0.1


@needs_hopper
def test_each_replay_of_a_graph_drops_other_weights():
    q, k, v, _ = random_inputs(QUERIES, KEYS, 64)
    flash_attention(q, k, v, dropout=0.5)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = flash_attention(q, k, v, dropout=0.5)
    graph.replay()
    first = out.clone()
    graph.replay()
    assert not torch.equal(first, out)


@pytest.mark.parametrize(
    ("dtype", "dim", "value_dim"),
    [(torch.float16, 512, 512), (torch.float16, 320, 272), (torch.float32, 512, 512)],
)
def test_wide_heads(dtype, dim, value_dim):
    inputs = random_inputs(QUERIES, KEYS, dim, value_dim=value_dim, kv_heads=1, dtype=dtype)
    assert_exact(inputs, causal=True)


@needs_hopper
@pytest.mark.usefixtures("lazy_shift")
@pytest.mark.parametrize("storage", ["dense", "masked", "packed", "paged"])
@pytest.mark.parametrize("window", [None, 150])
def test_the_widest_keys_in_pieces(storage, window):
    shape = {"heads": 40, "kv_heads": 10, "dtype": torch.bfloat16}  # several tiles for each block
    if storage in ("dense", "masked"):
        inputs = random_inputs(900, 1100, 512, **shape)
        options = {"mask": drawn_mask(1, 1, 900, 1100)} if storage == "masked" else {}
    else:
        page_size = 16 if storage == "paged" else None
        inputs, options = random_batch(
            [700, 1, 90], [700, 500, 333], 512, page_size=page_size, **shape
        )
    assert_exact((*inputs[:3], None), causal=True, window=window, **options)


@pytest.mark.parametrize(("dtype", "dim"), [(torch.float16, 272), (torch.float32, 72)])
@pytest.mark.parametrize(
    ("most_blocks", "batch"), [(4, 1), pytest.param(40, 3, marks=needs_hopper)]
)
def test_wide_heads_in_rounds_with_every_feature(most_blocks, batch, dtype, dim, monkeypatch):
    monkeypatch.setattr("attnkernels.portable.wide_backward.MOST_BLOCKS", most_blocks)
    monkeypatch.setattr("attnkernels.dispatch._plans", {})
    kept = kept_pairs(260, 260, 0.25, batch=batch)
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda p, share: p * kept / (1 - share))
    inputs = random_inputs(260, 260, dim, value_dim=64, batch=batch, kv_heads=1, dtype=dtype)
    seen = drawn_bias(1, 2, 260, 260) > -2
    seen[:, 1, 128:256, :128] = False
    terms = {"alibi": slopes(2), "softcap": 5.0, "dropout": 0.25}
    terms["bias"] = drawn_bias(260, 260, dtype=dtype)
    torch.manual_seed(0)
    assert_exact(inputs, mask=seen, causal=True, window=100, **terms)


def test_naive_attention_agrees_with_torch():
    q, k, v, _ = random_inputs(5, 7, 8, dtype=torch.float64)
    bias, seen = drawn_bias(5, 7).double(), drawn_bias(2, 1, 7) > -1
    distances = torch.arange(2, 7, device=DEVICE)[:, None] - torch.arange(7, device=DEVICE)
    added = (bias - slopes(2, 1, 1) * distances.abs()).where(seen, -torch.inf)
    torch.testing.assert_close(
        naive_attention(q, k, v, mask=seen, bias=bias, alibi=slopes(2)),
        torch.nn.functional.scaled_dot_product_attention(q, k, v, added),
    )
