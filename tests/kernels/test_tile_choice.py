from dataclasses import replace

import pytest
import torch

from attnkernels.hopper.tile_choice import fastest_tiles
from attnkernels.problem import Problem
from kernels.cross_compile import GPUS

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


def chosen(**changes):
    return fastest_tiles(replace(PREFILL, **changes), GPUS["sm_90"])[:2]


@pytest.mark.parametrize(
    ("changes", "tile"),
    [
        pytest.param({}, (128, 128), id="long"),
        pytest.param({"head_dim": 64, "value_dim": 64}, (192, 128), id="small heads"),
        pytest.param({"window": 128}, (128, 64), id="a narrow window"),
        pytest.param({"batch": 1, "q_len": 256, "kv_len": 256}, (64, 128), id="a half-empty card"),
    ],
)
def test_the_tile_suits_the_problem(changes, tile):
    assert chosen(**changes) == tile


@pytest.mark.parametrize("q_len", [1, 7, 32])
@pytest.mark.parametrize("batch", [1, 16, 100])
def test_a_growing_cache_keeps_its_tile(batch, q_len):
    lengths = [2**power for power in range(5, 18)]
    assert len({chosen(batch=batch, kv_heads=2, q_len=q_len, kv_len=n) for n in lengths}) == 1
