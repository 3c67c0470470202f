"""Any boolean mask, from a function, a tensor or a BlockMask."""

import pytest
import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, create_mask

from attnkernels import flash_attention, make_mask, naive_attention
from attnkernels.mask import _evaluate_in_bytes
from flash.batches import drawn_mask
from flash.exactness import (
    DEVICE,
    PATHS,
    assert_exact,
    differentiate,
    needs_hopper,
    random_inputs,
)

both_paths = pytest.mark.parametrize("path", PATHS)
ON_GPU = DEVICE == "cuda"
QUERIES, KEYS = (900, 1300) if ON_GPU else (140, 270)


@both_paths
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 2, QUERIES, KEYS), {}),
        ((2, 1, 1, KEYS), {"causal": True}),
        ((1, 1, QUERIES, 1), {"window": 200}),
        ((1, 1, QUERIES, KEYS), {"causal": True, "window": 200, "softcap": 3.0}),
    ],
)
def test_any_broadcast_on_top_of_a_band(path, shape, options):
    inputs = random_inputs(QUERIES, KEYS, 64, batch=shape[0], kv_heads=1)
    sinks = torch.tensor([-1.0, 4.0], device=DEVICE) if "softcap" in options else None
    assert_exact(inputs, mask=drawn_mask(*shape), sinks=sinks, path=path, **options)


def test_fp32():
    inputs = random_inputs(140, 270, 16, heads=1, dtype=torch.float32)
    assert_exact(inputs, mask=drawn_mask(1, 1, 140, 270))


@both_paths
def test_a_mask_that_hides_everything(path):
    inputs = random_inputs(140, 140, 64, heads=1)
    nothing = torch.zeros((), dtype=torch.bool, device=DEVICE)
    for mask in (nothing, make_mask(nothing.expand(140, 140).clone(), 1, 1, 140, 140)):
        results = differentiate(flash_attention, *inputs, mask=mask, path=path)
        assert not any(each.any() for each in results)


@pytest.mark.parametrize("heads", [1, 4])
def test_decoding_with_padding(heads):
    q, k, v, _ = random_inputs(1, 1100, 64, batch=2, heads=4, kv_heads=1)
    assert_exact((q, k, v, None), mask=drawn_mask(2, heads, 1, 1100))


@both_paths
def test_an_empty_block_is_never_read(path):
    q, k, v, d_out = random_inputs(140, 400, 64, heads=1)
    seen = (torch.arange(400, device=DEVICE) // 128) != 1
    clean = differentiate(flash_attention, q, k, v, d_out, mask=seen, path=path)
    k[:, :, 128:256] = v[:, :, 128:256] = torch.nan
    dirty = differentiate(flash_attention, q, k, v, d_out, mask=seen, path=path)
    assert all(map(torch.equal, clean, dirty))


def test_every_source_gives_the_same_mask(monkeypatch):
    monkeypatch.setattr("attnkernels.mask.PAIRS_AT_ONCE", 1)
    monkeypatch.setattr("attnkernels.mask.FIRST_ROOM", 3)
    q, k, v, _ = random_inputs(200, 260, 16)
    documents = torch.arange(260, device=DEVICE) // 150

    def mask_mod(batch, head, query, key):
        return (documents[query] == documents[key]) & (key % 7 != head)

    blocks = create_block_mask(mask_mod, 1, 2, 200, 260, DEVICE, BLOCK_SIZE=64)
    indices = (torch.arange(size, device=DEVICE) for size in (1, 2, 200, 260))
    seen = mask_mod(*torch.meshgrid(*indices, indexing="ij"))
    expected = assert_exact((q, k, v, None), mask=seen)[0]
    for source, compiled in ((mask_mod, False), (mask_mod, ON_GPU), (seen, False), (blocks, False)):
        mask = make_mask(source, 1, 2, 200, 260, device=DEVICE, compiled=compiled)
        assert torch.equal(flash_attention(q, k, v, mask=mask), expected)


@pytest.mark.parametrize("queries", [1, 5, 129, 267])
def test_a_compiled_function_has_the_same_blocks_with_eight_rows_in_a_byte(monkeypatch, queries):
    monkeypatch.setattr("attnkernels.mask.PAIRS_AT_ONCE", 1)
    if not ON_GPU:
        monkeypatch.setattr("attnkernels.mask._compiled", lambda: _evaluate_in_bytes)

    def mask_mod(batch, head, query, key):  # blocks that are full, partial and empty
        return (key < 128) | (key < 256) & ((3 * query + key) % 5 == 0)

    masks = [make_mask(mask_mod, 1, 1, queries, 300, compiled=each) for each in (False, True)]
    assert [len(mask.bits) for mask in masks] == [-(-queries // 128)] * 2
    q, k, v, d_out = random_inputs(queries, 300, 16, heads=1)
    results = (differentiate(flash_attention, q, k, v, d_out, mask=mask) for mask in masks)
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_a_function_may_look_things_up_as_in_flex_attention(compiled):
    ends = torch.tensor([[3, 9, 30], [20, 21, 40]], device=DEVICE)

    def mask_mod(batch, head, query, key):
        own = ends[batch]
        is_together = (own <= query).sum() == (own[:] <= key).sum()
        return is_together | (key == ends[batch, 0]) | (key == ends[-1][query % 2])

    sizes = 2, 2, 40, 45
    sources = mask_mod, create_mask(mask_mod, *sizes, DEVICE)
    masks = (make_mask(each, *sizes, device=DEVICE, compiled=compiled) for each in sources)
    q, k, v, _ = random_inputs(40, 45, 16, batch=2)
    assert torch.equal(*(flash_attention(q, k, v, mask=mask) for mask in masks))


def test_a_block_mask_is_its_lists_and_not_only_its_function():
    q, k, v, _ = random_inputs(64, 192, 16, heads=1)
    counts, indices = (torch.tensor(each, device=DEVICE).int() for each in ([2], [[2, 0, 1]]))
    blocks = BlockMask.from_kv_blocks(counts[None, None], indices[None, None], BLOCK_SIZE=64)
    out = flash_attention(q, k, v, mask=make_mask(blocks, 1, 1, 64, 192))
    seen = torch.arange(192, device=DEVICE) // 64 != 1
    torch.testing.assert_close(out, naive_attention(q, k, v, mask=seen), atol=2e-3, rtol=0)


def test_only_partial_blocks_take_room():
    mask = make_mask(lambda b, h, query, key: key <= query, 8, 8, 512, 512, device=DEVICE)
    assert sum(each.nbytes for each in mask[1:]) < 6 * 128 * 128 / 4


def test_a_bool_tensor_compiles_as_one_graph():
    inputs, seen = random_inputs(40, 140, 16, heads=1), drawn_mask(1, 1, 40, 140)
    compiled = torch.compile(flash_attention, fullgraph=True, backend="aot_eager")
    eager = differentiate(flash_attention, *inputs, mask=seen)
    for mask in (seen, make_mask(seen, *seen.shape)):
        assert all(map(torch.equal, differentiate(compiled, *inputs, mask=mask), eager))


@needs_hopper
def test_a_bool_tensor_needs_no_wait_and_may_change_under_a_graph():
    q, k, v, _ = random_inputs(QUERIES, KEYS, 64)
    seen, graph = drawn_mask(1, 2, QUERIES, KEYS), torch.cuda.CUDAGraph()
    flash_attention(q, k, v, mask=seen)
    with torch.cuda.graph(graph):
        out = flash_attention(q, k, v, mask=seen)
    seen.copy_(drawn_mask(*seen.shape, seed=1))
    graph.replay()
    assert torch.equal(out, flash_attention(q, k, v, mask=seen))


@needs_hopper
@pytest.mark.usefixtures("lazy_shift")
@pytest.mark.parametrize(("dim", "heads"), [(64, 1), (128, 1), (128, 8), (256, 1)])
def test_more_tiles_than_the_card_takes_at_once(dim, heads, fused_launches):
    inputs = random_inputs(2500, 2700, dim, batch=2, heads=8, kv_heads=4, dtype=torch.bfloat16)
    assert_exact(inputs, mask=drawn_mask(2, heads, 2500, 2700), causal=dim == 64)
    assert fused_launches() == (dim < 256)


@pytest.mark.parametrize(
    ("mask", "error", "message"),
    [
        (lambda seen: seen.float(), TypeError, "give numbers as `bias`"),
        (lambda seen: seen[:, :7], ValueError, r"mask is \(8, 7\), which does not broadcast"),
        (lambda seen: make_mask(seen, 1, 2, 8, 8), ValueError, "does not broadcast"),
        (lambda seen: lambda *_: seen, TypeError, "come from make_mask"),
        (lambda seen: make_mask(lambda *i: i[3], 1, 1, 8, 8), TypeError, "must return booleans"),
        (lambda seen: make_mask(lambda *_: seen, 1, 1, 8, 8), TypeError, "one for each pair"),
        (lambda seen: make_mask(seen, None, 1, 8, 8), ValueError, "positive integers"),
    ],
)
def test_a_bad_mask_is_named(mask, error, message):
    q, k, v, _ = random_inputs(8, 8, 16, heads=3)
    with pytest.raises(error, match=message):
        flash_attention(q, k, v, mask=mask(torch.ones(8, 8, dtype=torch.bool, device=DEVICE)))
