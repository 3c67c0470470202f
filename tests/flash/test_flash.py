import random

import pytest
import torch
import triton

from attnkernels import flash_attention, naive_attention
from flash.exactness import (
    DEVICE,
    PATHS,
    assert_exact,
    assert_within_tolerance,
    differentiate,
    exact_lse,
    needs_hopper,
    random_inputs,
)

both_paths = pytest.mark.parametrize("path", PATHS)
SEEDS = range(24) if DEVICE == "cuda" else range(4, 12)  # others take the interpreter minutes


@both_paths
@pytest.mark.parametrize("seed", SEEDS)
def test_any_shape_stride_scale_and_magnitude(path, seed):
    dice = random.Random(seed)
    longest = 700 if DEVICE == "cuda" else 150
    q_len = dice.choice([dice.randint(1, 32), dice.randint(33, longest), 128])
    kv_len = dice.choice([q_len, dice.randint(1, longest), dice.randint(65, 4 * longest)])
    dim = dice.choice([8 * dice.randint(1, 32), 64, 128, 256])
    dtypes, layouts = [torch.float16, torch.bfloat16], ["bhsd", "bshd", "packed"]
    if path == "portable":
        dim = dice.choice([dim, dice.randint(2, 256)])
        dtypes, layouts = [*dtypes, torch.float32], [*layouts, "unaligned"]
    kv_heads, causal = dice.randint(1, 2), dice.random() < 0.6
    q, k, v, d_out = random_inputs(
        q_len,
        kv_len,
        dim,
        batch=dice.randint(1, 2),
        heads=kv_heads * dice.choice([1, 3]),
        kv_heads=kv_heads,
        dtype=dice.choice(dtypes),
        layout=dice.choice(layouts),
        seed=seed,
    )
    q *= dice.choice([0.01, 1, 1, 6])
    v *= dice.choice([0.01, 1, 100])
    assert_exact(
        (q, k, v, d_out),
        causal=causal,
        scale=dice.choice([None, None, 0.3, -0.1, 0.0]),
        window=dice.choice([None, dice.randint(1, kv_len + 10)]),
        path=path,
    )


@both_paths
def test_one_key_gives_no_gradient_to_the_scores(path):
    q, k, v, d_out = (3 * tensor for tensor in random_inputs(1, 1, 16))
    _, d_q, d_k, d_v = differentiate(flash_attention, q, k, v, d_out, path=path)
    assert not d_q.any() and not d_k.any()
    assert torch.equal(d_v, d_out)


@both_paths
@pytest.mark.parametrize(("q_len", "kv_len"), [(76, 1), (400, 130)])
def test_rows_that_see_no_key_are_zero(path, q_len, kv_len):
    out, d_q, *_ = assert_exact(random_inputs(q_len, kv_len, 64), causal=True, path=path)
    assert not out[:, :, : q_len - kv_len].any() and not d_q[:, :, : q_len - kv_len].any()


@pytest.mark.parametrize("attention", [flash_attention, naive_attention])
@pytest.mark.parametrize(
    ("window", "seen"),
    [(None, [[1, 1, 1, 1, 0], [1, 1, 1, 1, 1]]), (2, [[0, 0, 1, 1, 0], [0, 0, 0, 1, 1]])],
)
def test_causal_aligns_bottom_right(attention, window, seen):
    q, k, *_ = random_inputs(2, 5, 5, heads=1, dtype=torch.float32)
    one_hot = torch.eye(5, device=DEVICE)[None, None]
    assert (attention(q, k, one_hot, causal=True, window=window)[0, 0] > 0).int().tolist() == seen


@both_paths
@pytest.mark.parametrize(
    ("sizes", "shape"),
    [
        pytest.param((97, 97, 160), {}, id="odd length and head size"),
        pytest.param((128, 128, 64), {}, id="exactly one tile"),
        pytest.param((70, 70, 32), {"heads": 8, "kv_heads": 2, "layout": "bshd"}, id="groups"),
    ],
)
def test_shapes_that_broke_other_kernels(path, sizes, shape):
    assert_exact(random_inputs(*sizes, **shape), path=path)


@pytest.mark.parametrize("attention", [flash_attention, naive_attention])
@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({"window": 2}, [[0, 1, 1, 1, 0], [0, 0, 1, 1, 1], [0, 0, 0, 1, 1]]),
        ({"window": (0, 2)}, [[0, 0, 1, 1, 1], [0, 0, 0, 1, 1], [0, 0, 0, 0, 1]]),
        ({"window": (2, 1), "causal": True}, [[1, 1, 1, 0, 0], [0, 1, 1, 1, 0], [0, 0, 1, 1, 1]]),
    ],
)
def test_a_window_has_two_sides(attention, options, seen):
    q, k, *_ = random_inputs(3, 5, 5, heads=1, dtype=torch.float32)
    one_hot = torch.eye(5, device=DEVICE)[None, None]
    assert (attention(q, k, one_hot, **options)[0, 0] > 0).int().tolist() == seen


@both_paths
@pytest.mark.parametrize(
    ("queries", "keys", "window"), [(400, 400, 70), (330, 140, (500, 90)), (2, 300, (90, 0))]
)
def test_two_sided_windows(path, queries, keys, window):
    assert_exact(random_inputs(queries, keys, 64, heads=1), window=window, path=path)


def test_naive_attention_sees_only_the_keys_that_are_chosen():
    q, k, *_ = random_inputs(2, 5, 5, heads=1, dtype=torch.float32)
    one_hot, indices = torch.eye(5, device=DEVICE), torch.tensor([[4, 0], [-1, 2]], device=DEVICE)
    seen = [[1, 0, 0, 0, 1], [0, 0, 1, 0, 0]]
    dense = naive_attention(q, k, one_hot[None, None], indices=indices[None])
    assert (dense[0, 0] > 0).int().tolist() == seen
    starts = torch.arange(3, device=DEVICE)
    packed = naive_attention(
        *(t.transpose(0, 1) for t in (q[0], k[0].repeat(1, 2, 1), one_hot.repeat(2, 1)[None])),
        indices=indices,
        cu_seqlens_q=starts,
        cu_seqlens_k=5 * starts,
    )
    assert (packed[:, 0] > 0).int().tolist() == seen


@both_paths
def test_fp16_window_that_skips_blocks_on_both_sides(path):
    assert_exact(random_inputs(520, 520, 64, heads=1), causal=True, window=270, path=path)


@pytest.mark.parametrize("window", [47, 48])
def test_a_window_that_hides_one_key_or_none(window):
    q, k, v, _ = random_inputs(40, 48, 16, heads=1)
    k[:, :, 0] = 3 * q[:, :, -1]
    assert_exact((q, k, v, None), causal=True, window=window)


@pytest.mark.parametrize(("q_len", "window"), [(1, None), (3, None), (2, 600)])
def test_decode_splits_the_keys(q_len, window):
    inputs = random_inputs(q_len, 1100, 64, heads=4, kv_heads=1)
    assert_exact(inputs, causal=True, window=window)


@both_paths
@pytest.mark.parametrize(("q_len", "kv_len"), [(1, 600), (90, 70)])
def test_lse_is_the_natural_log(path, q_len, kv_len):
    q, k, v, _ = random_inputs(q_len, kv_len, 32, kv_heads=1)
    _, lse = flash_attention(q, k, v, causal=True, return_lse=True, path=path)
    torch.testing.assert_close(lse, exact_lse(q, k, causal=True).float())


@both_paths
@pytest.mark.parametrize(("block_m", "block_n"), [(64, 32), (128, 64), (256, 32)])
def test_block_sizes_can_be_set(path, block_m, block_n):
    inputs = random_inputs(300, 300, 64, heads=1, dtype=torch.bfloat16)
    assert_exact(inputs, causal=True, path=path, block_m=block_m, block_n=block_n)


@pytest.mark.parametrize(("q_len", "kv_len"), [(0, 4), (4, 0)])
def test_empty_sequences(q_len, kv_len):
    inputs = random_inputs(q_len, kv_len, 16)
    results = differentiate(flash_attention, *inputs)
    assert [result.shape for result in results[1:]] == [tensor.shape for tensor in inputs[:3]]
    assert not any(result.any() for result in results)


@needs_hopper
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dim", [64, 128, 256])
def test_blocks_that_take_many_tiles(dim, causal):
    inputs = random_inputs(1100, 1100, dim, batch=3, heads=15, dtype=torch.bfloat16)
    assert_exact(inputs, causal=causal, path="hopper")


@needs_hopper
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("q_len", "kv_len", "dim"), [(1000, 1000, 64), (900, 40, 32)])
def test_narrow_heads_whose_keys_end_within_a_block(q_len, kv_len, dim, dtype):
    assert_exact(random_inputs(q_len, kv_len, dim, batch=3, heads=21, dtype=dtype), path="hopper")


@needs_hopper
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        pytest.param((2100, 333, 128), {}, id="keys end within a tile"),
        pytest.param((2500, 4100, 40), {}, id="padded head"),
        pytest.param((4500, 4200, 64), {"causal": True}, id="blind rows"),
        pytest.param((4200, 5000, 96), {"causal": True, "window": 2100}, id="window"),
    ],
)
def test_sequences_long_enough_to_fuse_dq(sizes, options, fused_launches):
    inputs = random_inputs(
        *sizes, batch=3, heads=4, kv_heads=2, layout="bshd", dtype=torch.bfloat16
    )
    assert_exact(inputs, path="hopper", **options)
    assert fused_launches() == 1


@needs_hopper
@pytest.mark.parametrize(
    ("dim", "kv_heads", "causal"),
    [(64, 8, True), (96, 24, False), (128, 8, True), (128, 24, False)],
)
def test_dq_sums_that_are_cleared_while_the_kernel_runs(dim, kv_heads, causal):
    inputs = random_inputs(1700, 1700, dim, batch=4, heads=24, kv_heads=kv_heads)
    assert_exact(inputs, causal=causal)
    torch.cuda.empty_cache()
    torch.full((2**28,), torch.nan, device=DEVICE)  # so that the next sums start as NaN
    assert_exact(inputs, causal=causal)


@needs_hopper
@pytest.mark.parametrize(
    ("sizes", "shape", "options"),
    [
        ((536, 2048, 128), {"heads": 28, "kv_heads": 4}, {}),
        ((88, 391, 96), {"batch": 13, "heads": 14, "kv_heads": 2}, {"causal": True}),
        ((42, 9000, 72), {"heads": 6, "kv_heads": 2, "layout": "packed"}, {"causal": True}),
        ((70, 3000, 64), {"batch": 33, "heads": 20, "kv_heads": 4, "layout": "bshd"}, {}),
        (
            (41, 5000, 256),
            {"batch": 16, "heads": 12, "kv_heads": 4},
            {"causal": True, "window": 2500},
        ),
    ],
)
def test_groups_that_are_no_power_of_two_share_a_tile(sizes, shape, options, caplog):
    *inputs, _ = random_inputs(*sizes, **shape)
    sinks = torch.linspace(-2, 9, shape["heads"], device=DEVICE)
    with caplog.at_level("DEBUG", "attnkernels.tiles"):
        assert_exact((*inputs, None), sinks=sinks, path="hopper", **options)
    assert caplog.records[0].args["heads"] == shape["heads"] // shape["kv_heads"]


@needs_hopper
def test_a_cache_that_outgrows_its_tiles_compiles_nothing(monkeypatch, caplog):
    compiled = []
    with caplog.at_level("DEBUG", "attnkernels.tiles"):
        for keys in (208, 1024, 4096):
            *inputs, _ = random_inputs(14, keys, 128, batch=33, heads=32, kv_heads=4)
            assert_exact((*inputs, None), causal=True)
            monkeypatch.setattr(
                triton.knobs.runtime, "jit_cache_hook", lambda **_: compiled.append(1)
            )
    assert {record.args["block_m"] for record in caplog.records} == {64, 128}
    assert not compiled


@needs_hopper
@pytest.mark.parametrize(
    "sizes", [(900, 1100, 64), (1100, 900, 128), (700, 900, 256)], ids=["64", "128", "256"]
)
def test_causal_groups_with_many_key_tiles(sizes):
    inputs = random_inputs(*sizes, batch=3, heads=21, kv_heads=7, dtype=torch.bfloat16)
    assert_exact(inputs, causal=True, path="hopper")


@needs_hopper
@pytest.mark.parametrize(
    ("sizes", "dtype", "causal"),
    [
        pytest.param((4200, 4200, 128), torch.bfloat16, True, id="fused"),
        pytest.param((1100, 300, 40), torch.float16, False, id="separate"),
        pytest.param((2100, 2100, 256), torch.bfloat16, True, id="wide"),
    ],
)
def test_too_few_key_heads_to_fill_the_card(sizes, dtype, causal):
    inputs = random_inputs(*sizes, heads=8, kv_heads=2, layout="bshd", dtype=dtype)
    assert_exact(inputs, causal=causal, path="hopper")


@pytest.mark.gpu
@both_paths
@pytest.mark.parametrize("causal", [False, True])
def test_a_score_far_above_the_others_does_not_overflow(path, causal):
    q, k, v, d_out = random_inputs(1100, 1100, 128, batch=3, heads=15, dtype=torch.bfloat16)
    k[1, 7, 300] = 30 * q[1, 7, 900]  # about 340 nats, in neither the first block nor the last
    assert_exact((q, k, v, d_out), causal=causal, path=path)


@pytest.mark.gpu
@both_paths
def test_a_batch_beyond_the_limit_of_a_second_grid_axis(path):
    assert_exact(random_inputs(4, 4, 16, batch=65536, heads=1), path=path)


@pytest.mark.gpu
@both_paths
@pytest.mark.parametrize("q_len", [1, 128])
def test_more_keys_than_32_bit_offsets_reach(path, q_len):
    q, *_, d_out = random_inputs(q_len, 1, 128, batch=2, heads=65)
    k = torch.randn(2, 65, 2**17, 128, device=DEVICE, dtype=q.dtype)
    assert k.numel() > 2**31
    results = differentiate(flash_attention, q, k, k, d_out, path=path)
    last = [tensor[-1:, -1:] for tensor in (q, k, k, d_out)]
    naive = differentiate(naive_attention, *last)
    exact = differentiate(naive_attention, *(tensor.double() for tensor in last))
    for result, *references in zip(results, naive, exact, strict=True):
        assert_within_tolerance("the last head", result[-1:, -1:], *references)
