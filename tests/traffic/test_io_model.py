"""The model, against the operations that torch runs, and against tiles counted one by one."""

import math
import runpy
from itertools import product

import pytest
import torch
from pytest import approx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.cost import least_bytes, useful_flops
from attnbench.operators.softmax.io_model import model_cost
from attnbench.operators.softmax.tiling import walk
from attnkernels import naive_attention
from history.made_up import tiling
from support import ROOT


def case(impl="flash", n=4096, **fields):
    sizes = {"batch": 4, "heads": 16, "kv_heads": 16, "seq_len": n, "kv_len": n, "head_dim": 128}
    return Case(impl=impl, device="cuda", dtype="bf16", **sizes | fields)


TILES = {
    "naive": {"forward": (), "backward": ()},
    "flash": {"forward": (tiling(),), "backward": (tiling("qkv", "keys", 128, 64),)},
    "flash-portable": {"forward": (tiling(),), "backward": (tiling("q"), tiling("kv", "keys"))},
}


def cost(impl="flash", n=4096, tiles=None, **fields):
    one = case(impl, n, **fields)
    passes = ["forward", "backward"] if one.pass_ == "both" else [one.pass_]
    tiles = tiles or tuple(each for name in passes for each in TILES[impl][name])
    return model_cost(one, impl.removesuffix("-portable"), tiles)


class Operands(TorchDispatchMode):
    """Adds up the bytes of each operation's inputs and output."""

    bytes = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **keywords or {})
        if not operation.is_view and operation is not torch.ops.aten.new_empty.default:
            tensors = [each for each in (*arguments, result) if isinstance(each, torch.Tensor)]
            # On CUDA this one first multiplies its inputs, in a kernel of its own.
            kernels = 2 if operation is torch.ops.aten._softmax_backward_data.default else 1
            self.bytes += kernels * sum(tensor.nbytes for tensor in tensors)
        return result


@pytest.mark.parametrize("causal", [False, True])
def test_naive_is_modelled_as_torch_runs_it(causal):
    leaves = [
        torch.empty(4, 16, 1024, 128, dtype=torch.bfloat16, device="meta", requires_grad=True)
        for _ in range(3)
    ]
    with FlopCounterMode(display=False) as flops, Operands() as forward:
        out = naive_attention(*leaves, causal=causal)
    d_out = torch.empty_like(out)
    with Operands() as backward:
        torch.autograd.grad(out, leaves, d_out)
    for pass_, seen in (("forward", forward), ("backward", backward)):
        modelled = cost("naive", 1024, pass_=pass_, causal=causal)
        assert modelled.hbm_bytes == approx(seen.bytes, rel=0.01)
    assert cost("naive", 1024, causal=causal).executed_flops == flops.get_total_flops()


@pytest.mark.parametrize(
    ("queries", "keys", "mask"),
    [(100, 70, {}), (100, 70, {"causal": True}), (70, 150, {"causal": True, "window": 20})],
)
def test_a_walk_meets_just_the_tiles_that_the_mask_leaves_something_in(queries, keys, mask):
    one = case(n=queries, kv_len=keys, batch=1, heads=1, kv_heads=1, **mask)
    seen = torch.ones(queries, keys, dtype=torch.bool)
    if one.causal:
        seen = seen.tril(keys - queries).triu(keys - queries - (one.window or keys) + 1)
    for resident, matrix in (("queries", seen), ("keys", seen.T)):
        tiles = [tile for rows in matrix.split(32) for tile in rows.split(16, dim=1) if tile.any()]
        expected = sum(tile.shape[1] for tile in tiles), len(tiles) * 32 * 16
        assert walk(one, tiling("o", resident, 32, 16)) == expected


@pytest.mark.parametrize("heads", [1, 2, 4, 8])
def test_heads_that_share_a_tile_each_get_a_part_of_its_rows(heads):
    one = case(n=50, kv_len=70, batch=1, heads=12, kv_heads=2, causal=True)
    groups = torch.ones(2, 6, 50, 70, dtype=torch.bool).tril(20)
    tiles = [
        tile
        for group in groups
        for sharing in group.split(heads)
        for rows in sharing.split(32 // heads, dim=1)
        for tile in rows.split(16, dim=2)
        if tile.any()
    ]
    reported = tiling(block_m=32, block_n=16, packs_heads=heads > 1, heads=heads)
    assert walk(one, reported) == (sum(tile.shape[2] for tile in tiles), len(tiles) * 32 * 16)


def test_block_sizes_change_what_flash_requests_but_not_what_crosses_hbm():
    large, small = cost(), cost(tiles=(tiling(block_m=64),))
    assert large.hbm_bytes == small.hbm_bytes == least_bytes(case()) == 4 * 4 * 16 * 4096 * 256
    assert small.requested_bytes / large.requested_bytes == approx(2, rel=0.02)


def test_keys_that_overflow_l2_are_fetched_by_each_wave_that_needs_them():
    tiles_a_head, keys_and_values = 65536 // 128, 2 * 65536 * 256
    fetches = {(tile // 132, tile // tiles_a_head) for tile in range(4 * tiles_a_head)}
    long = cost(n=65536, batch=1, heads=4, kv_heads=4)
    assert long.hbm_bytes == (len(fetches) + 4) * keys_and_values  # Q and O are as large


def test_decoding_reads_each_key_once_for_a_whole_group():
    decode = cost(n=1, kv_len=8192, kv_heads=4, tiles=(tiling(block_m=16, packs_heads=True),))
    assert decode.requested_bytes == decode.hbm_bytes == approx(2 * 4 * 4 * 8192 * 256, rel=0.01)


def test_algorithm_1_requests_bytes_as_one_over_its_sram():
    low, high = (
        cost("flash-v1", tiles=(tiling("o", "keys", keys, keys),)).requested_bytes
        for keys in (16, 128)
    )
    assert math.log(high / low, 8) == approx(-1, abs=0.03)


@pytest.mark.parametrize(("impl", "products"), [("flash", 7), ("flash-portable", 9), ("naive", 6)])
def test_flash_does_more_arithmetic_than_naive(impl, products):
    one_product = useful_flops(case()) // 2
    assert cost(impl, pass_="both").executed_flops == products * one_product


def test_no_algorithm_moves_less_than_its_inputs_and_outputs():
    shapes = [{}, {"n": 7, "kv_len": 300, "kv_heads": 2}, {"n": 65536, "head_dim": 256}]
    masks = [{}, {"causal": True}, {"causal": True, "window": 100}]
    for impl, pass_, shape, mask in product(["naive", "flash"], ["forward", "both"], shapes, masks):
        one = case(impl, pass_=pass_, **shape, **mask)
        assert cost(impl, pass_=pass_, **shape, **mask).hbm_bytes >= least_bytes(one), one.id


def test_there_is_no_model_without_tiles_or_for_a_feature():
    assert model_cost(case(), "flash") is None
    assert cost("flash", head_dim=512) is None
    assert model_cost(case(features=(("softcap", 5.0),)), "naive") is None


def test_the_model_holds_to_the_recorded_counters():
    tool = runpy.run_path(str(ROOT / "tools" / "traffic_claims.py"))
    claims = list(tool["claims"](tool["read_rows"](tool["RECORDS"])))
    assert [name for name, figure, low, high in claims if not low <= figure <= high] == []
