"""Packed batches and paged caches."""

import random

import pytest
import torch
import triton.language as tl

from attnkernels import flash_attention, flash_attention_varlen
from attnkernels.common import work_list
from flash.batches import random_batch, starts
from flash.exactness import DEVICE, PATHS, assert_exact, differentiate, needs_hopper

both_paths = pytest.mark.parametrize("path", PATHS)
ON_GPU = DEVICE == "cuda"


def draw_features(dice, heads, longest):
    causal = dice.random() < 0.7
    sinks = torch.tensor([dice.gauss(0, 3) for _ in range(heads)], device=DEVICE)
    return {
        "causal": causal,
        "window": dice.choice([None, None, dice.randint(1, longest)]) if causal else None,
        "softcap": dice.choice([None, None, 1.5, 30]),
        "sinks": dice.choice([None, sinks]),
        "scale": dice.choice([None, None, None, -0.1]),
    }


def draw_shape(dice):
    dims = [(64, 64), (128, 128), (192, 128), (80, 80), (256, 256), (40, 96), (96, 24)]
    dim, value_dim = dice.choice(dims if ON_GPU else [(16, 16), (24, 8)])
    kv_heads = dice.randint(1, 2 if ON_GPU else 1)
    return {
        "dim": dim,
        "value_dim": value_dim,
        "heads": kv_heads * dice.choice([1, 3, 4, 5] if ON_GPU else [1, 3]),
        "kv_heads": kv_heads,
        "dtype": dice.choice([torch.float16, torch.bfloat16]),
    }


@both_paths
@pytest.mark.parametrize("seed", range(12 if ON_GPU else 4))
def test_any_packed_batch_in_both_passes(path, seed):
    dice, longest = random.Random(seed), 2500 if ON_GPU else 140
    queries = [dice.choice([0, 1, dice.randint(2, longest)]) for _ in range(4)] + [70]
    keys = [dice.choice([0, count, count, dice.randint(1, longest)]) for count in queries[:-1]]
    shape = draw_shape(dice)
    inputs, lengths = random_batch(queries, [*keys, 75], **shape, seed=seed)
    assert_exact(inputs, **lengths, **draw_features(dice, shape["heads"], longest), path=path)


@both_paths
@pytest.mark.parametrize("seed", range(16 if ON_GPU else 5))
def test_any_paged_batch_of_prefill_speculation_and_decoding(path, seed):
    dice, longest = random.Random(seed), 9000 if ON_GPU else 700
    most = dice.choice([1, 4, longest // 10])
    queries = [dice.choice([0, 1, dice.randint(1, most)]) for _ in range(dice.randint(1, 5))] + [1]
    keys = [dice.choice([0, count, dice.randint(1, longest)]) for count in queries[:-1]]
    shape, page_size = draw_shape(dice), 2 ** dice.randint(4 if path == "hopper" else 0, 9)
    inputs, lengths = random_batch(queries, [*keys, longest], **shape, page_size=page_size)
    features = draw_features(dice, shape["heads"], longest)
    assert_exact((*inputs[:3], None), **lengths, **features, path=path)


@needs_hopper
@pytest.mark.parametrize("page_size", [None, 16])
@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize(("block_m", "num_warps"), [(64, 4), (128, 8), (192, 12)])
def test_each_size_of_tile_on_a_mixed_batch(block_m, num_warps, dim, page_size):
    queries, keys = [700, 1, 0, 193, 40], [700, 3000, 9, 1200, 20000]
    inputs, lengths = random_batch(queries, keys, dim, heads=8, kv_heads=2, page_size=page_size)
    knobs = {"block_m": block_m, "block_n": 64, "num_warps": num_warps, "num_stages": 3}
    assert_exact((*inputs[:3], None), **lengths, causal=True, path="hopper", **knobs)


@needs_hopper
@pytest.mark.parametrize("dim", [64, 80, 96, 128])
def test_requests_long_enough_to_fuse_dq(dim, fused_launches):
    queries, keys = [2100, 0, 1, 300, 129], [2100, 5, 700, 0, 129]
    inputs, lengths = random_batch(queries, keys, dim, heads=4, kv_heads=2)
    assert_exact(inputs, **lengths, causal=True)
    assert fused_launches() == 1


@needs_hopper
@pytest.mark.parametrize("dim", [64, 96, 256])
def test_a_repeatable_backward_pass_in_shares(dim):
    inputs, lengths = random_batch([2100, 0, 300], [2100, 5, 300], dim, heads=4, kv_heads=1)
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        first, again = (assert_exact(inputs, **lengths, causal=True) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(first, again, rtol=0, atol=0)


@both_paths
def test_lse_is_that_of_each_request_alone(path):
    (q, k, v, _), lengths = random_batch([3, 1], [20, 900], 16, kv_heads=1)
    _, lse = flash_attention_varlen(q, k, v, **lengths, return_lse=True, path=path)
    alone = [
        flash_attention(*(t.transpose(0, 1)[None] for t in own), return_lse=True)[1][0]
        for own in zip(q.split([3, 1]), k.split([20, 900]), v.split([20, 900]), strict=True)
    ]
    torch.testing.assert_close(lse, torch.cat(alone, 1))


@both_paths
def test_tokens_outside_every_request_get_zeros_and_their_nan_stays_there(path):
    inputs, lengths = random_batch([70, 5], [70, 80], 16, heads=1)
    expected = differentiate(flash_attention_varlen, *inputs, **lengths, path=path)

    def padded(tensor, value):
        return torch.nn.functional.pad(tensor, (0, 0, 0, 0, 3, 9), value=value)

    lengths |= {"cu_seqlens_q": starts([70, 5], 3), "cu_seqlens_k": starts([70, 80], 3)}
    inputs = [padded(tensor, torch.nan) for tensor in inputs]
    results = differentiate(flash_attention_varlen, *inputs, **lengths, path=path)
    torch.testing.assert_close(results, [padded(tensor, 0) for tensor in expected])


@both_paths
@pytest.mark.parametrize("longest", [1, 100])
def test_the_longest_lengths_are_only_hints(path, longest):
    inputs, lengths = random_batch([40, 1], [900, 900], 16, heads=1, page_size=16)
    lengths |= {"max_seqlen_q": longest, "max_seqlen_k": longest}
    assert_exact((*inputs[:3], None), **lengths, causal=True, path=path)


@both_paths
def test_more_requests_than_the_work_list_reads_at_once(path, monkeypatch):
    if not ON_GPU:  # the interpreter is slow, and reads the constant anew
        monkeypatch.setattr(work_list, "AT_ONCE", tl.constexpr(8))
    queries = [0] * (work_list.AT_ONCE.value - 2) + [1, 2, 0, 1]
    inputs, lengths = random_batch(queries, [9 * count for count in queries], 16, heads=1)
    assert_exact((*inputs[:3], None), **lengths, path=path)


@pytest.mark.gpu
@both_paths
def test_a_graph_stays_right_when_the_lengths_change_in_place(path):
    (q, k, v, _), lengths = random_batch(
        [50] * 4, [6000] * 4, 128, heads=8, kv_heads=2, page_size=16
    )
    options = {**lengths, "causal": True, "path": path}
    flash_attention_varlen(q, k, v, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # a synchronise in here would raise
        out = flash_attention_varlen(q, k, v, **options)
    for queries, keys in [
        ([1, 0, 190, 9], [6000, 17, 200, 9]),
        ([1, 1, 1, 197], [1, 0, 5999, 300]),
    ]:
        lengths["cu_seqlens_q"].copy_(starts(queries))
        lengths["kv_lens"].copy_(torch.tensor(keys))
        graph.replay()
        assert torch.equal(out, assert_exact((q, k, v, None), **options)[0])


@both_paths
def test_lengths_that_make_no_sense_stay_within_the_tensors(path):
    (q, k, v, _), lengths = random_batch([3, 3, 3], [9, 9, 9], 16, heads=1, page_size=16)
    lengths["cu_seqlens_q"].copy_(torch.tensor([0, 3, 10**9, 2**31 - 1]))
    lengths["kv_lens"][1:] = torch.tensor([10**9, -1])
    first = flash_attention_varlen(q, k, v, **lengths, path=path)[:3]
    own = [cache[lengths["page_table"][0, 0], :9] for cache in (k, v)]
    alone = flash_attention(*(tensor.transpose(0, 1)[None] for tensor in (q[:3], *own)))
    torch.testing.assert_close(first, alone[0].transpose(0, 1))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda a: {"q": a["q"][None]}, ValueError, r"q must be \(tokens, heads, head_dim\)"),
        (lambda a: {"k": a["k"][0]}, ValueError, r"k must be \(pages, page_size, kv_heads"),
        (lambda a: dict.fromkeys("kv", a["k"][:, :3]), ValueError, "page_size of 3"),
        (lambda a: {"cu_seqlens_q": None}, TypeError, "cu_seqlens_q must be a tensor"),
        (lambda a: {"cu_seqlens_q": [0, 1, 2]}, TypeError, "cu_seqlens_q must be a tensor"),
        (lambda a: {"kv_lens": a["kv_lens"].long()}, TypeError, "kv_lens must be torch.int32"),
        (lambda a: {"kv_lens": a["kv_lens"][:1]}, ValueError, "kv_lens is for 1 requests"),
        (lambda a: {"kv_lens": None}, ValueError, "page_table and kv_lens must be given together"),
        (lambda a: {"page_table": a["kv_lens"]}, ValueError, "page_table must be 2-dim"),
        (lambda a: {"cu_seqlens_k": a["cu_seqlens_q"]}, ValueError, "either cu_seqlens_k"),
        (lambda a: {"max_seqlen_k": a["kv_lens"].max()}, TypeError, "max_seqlen_k must be an int"),
        (lambda a: {"max_seqlen_q": -1}, ValueError, "max_seqlen_q must not be negative"),
    ],
)
def test_a_bad_argument_is_named(change, error, message):
    (q, k, v, _), lengths = random_batch([1, 1], [5, 9], 16, page_size=4)
    arguments = {"q": q, "k": k, "v": v, **lengths}
    with pytest.raises(error, match=message):
        flash_attention_varlen(**arguments | change(arguments))


def test_a_paged_cache_refuses_a_backward_pass():
    inputs, lengths = random_batch([1], [5], 16, heads=1, page_size=4)
    with pytest.raises(NotImplementedError, match="page_table has no backward pass"):
        differentiate(flash_attention_varlen, *inputs, **lengths)
