from dataclasses import replace

import pytest
import torch

from attnkernels.hopper.backward_plan import _shares
from attnkernels.hopper.tile_choice import fastest_cuts
from attnkernels.problem import FP8, Problem
from flash.cross_compile import GPUS

PREFILL = Problem(
    batch=4,
    heads=16,
    kv_heads=16,
    q_len=4096,
    kv_len=4096,
    head_dim=128,
    value_dim=128,
    dtype=torch.bfloat16,
    kv_dtype=torch.bfloat16,
    device=torch.device("cuda"),
    causal=True,
    scale=1.0,
    window=None,
)


def cuts_of(**changes):
    return fastest_cuts(replace(PREFILL, **changes), GPUS["sm_90"])


def cut_of(**changes):
    return cuts_of(**changes)[0]


def chosen(**changes):
    return cut_of(**changes).tiles[:2]


@pytest.mark.parametrize(
    ("changes", "tile"),
    [
        pytest.param({}, (128, 128), id="long"),
        pytest.param({"head_dim": 64, "value_dim": 64}, (192, 128), id="small heads"),
        pytest.param({"window": 128}, (64, 64), id="a narrow window"),
        pytest.param({"batch": 1, "q_len": 256, "kv_len": 256}, (64, 64), id="a half-empty card"),
    ],
)
def test_the_tile_suits_the_problem(changes, tile):
    assert chosen(**changes) == tile


@pytest.mark.parametrize(
    ("tokens", "longest", "tile"),
    [(512, 512, (64, 64)), (4096, 2048, (128, 128)), (16384, 2048, (192, 64))],
)
def test_a_packed_batch_takes_larger_tiles_as_it_fills_the_card(tokens, longest, tile):
    assert chosen(packed=True, batch=1, tokens=tokens, q_len=longest, kv_len=longest) == tile


def test_heads_share_a_tile_where_less_of_it_is_then_masked():
    grouped = {"heads": 64, "kv_heads": 8, "head_dim": 64, "value_dim": 64}
    assert cut_of(**grouped, window=128).pack == 8
    assert cut_of(**grouped, causal=False, q_len=3072).pack == 1


@pytest.mark.parametrize(("tiles", "shares"), [(47, 4), (1563, 1)])
def test_a_packed_backward_pass_cuts_a_group_only_if_its_longest_tile_would_be_last(tiles, shares):
    problem = replace(PREFILL, packed=True, batch=1, heads=4, kv_heads=1)
    assert _shares(problem, GPUS["sm_90"], tiles) == shares


@pytest.mark.parametrize("q_len", [1, 7, 32])
@pytest.mark.parametrize("batch", [1, 16, 100])
def test_a_growing_cache_needs_only_the_kernels_of_its_first_call(batch, q_len):
    def kernels(keys):
        cuts = cuts_of(batch=batch, heads=14, kv_heads=2, q_len=q_len, kv_len=keys)
        return frozenset((cut.tiles, cut.pack, cut.splits is None) for cut in cuts)

    assert len({kernels(2**power) for power in range(5, 18)}) == 1


def test_a_few_queries_take_small_tiles_only_on_a_short_cache():
    few = {"batch": 33, "heads": 32, "kv_heads": 4, "q_len": 14}
    assert [chosen(**few, kv_len=keys)[0] for keys in (200, 20000)] == [64, 128]


def test_seven_heads_share_a_tile_where_that_saves_a_round():
    groups_of_seven = {"heads": 28, "kv_heads": 4, "causal": False}
    cut = cut_of(**groups_of_seven, batch=1, q_len=536, kv_len=2048)
    assert (cut.pack, cut.queries, cut.tile_count) == (7, 18, 120)
    assert cut_of(**groups_of_seven).pack == 1


@pytest.mark.parametrize(
    ("changes", "workers"),
    [
        ({}, 264),
        ({"packed": True, "head_dim": 96, "value_dim": 96}, 132),
        ({"packed": True, "tokens": 128, "kv_heads": 4}, 264),
        ({"head_dim": 256, "value_dim": 256, "dtype": FP8, "kv_dtype": FP8}, 132),
    ],
)
def test_small_tiles_share_a_multiprocessor_if_they_can(changes, workers):
    assert cut_of(q_len=40, **changes).workers == workers
