"""Algorithm 1, and the two facts that it rests on."""

from itertools import pairwise

import pytest
import torch

from attnkernels import flash_attention_v1, naive_attention
from attnkernels.portable.v1 import block_sizes, run_steps
from attnkernels.problem import describe
from flash.exactness import assert_within_tolerance, exact_lse, random_inputs

BLOCKS = (16, 16)


def problem_of(q, k, v, causal=False):
    return describe(q, k, v, causal=causal, scale=None, window=None)


def assert_is_attention(out, q, k, v, **options):
    naive = naive_attention(q, k, v, **options)
    exact = naive_attention(q.double(), k.double(), v.double(), **options)
    assert_within_tolerance("output", out, naive, exact)


@pytest.mark.parametrize(
    ("sizes", "shape", "options"),
    [
        ((40, 70, 24), {"kv_heads": 1}, {}),  # nothing divides; grouped heads
        ((40, 40, 16), {"layout": "bshd", "dtype": torch.bfloat16}, {"causal": True}),
        ((20, 50, 16), {"dtype": torch.float32}, {"causal": True, "scale": -0.5}),
        ((50, 20, 16), {}, {"causal": True, "scale": 0}),  # the first rows see no key
    ],
)
def test_it_is_exact_whatever_the_budget(sizes, shape, options):
    q, k, v, _ = random_inputs(*sizes, **shape)
    for sram_kb in (2, None):
        out = flash_attention_v1(q, k, v, sram_kb=sram_kb, **options)
        assert_is_attention(out, q, k, v, **options)


def test_after_each_outer_step_o_is_the_attention_over_the_keys_so_far():
    q, k, v, _ = random_inputs(20, 60, 16, heads=1)
    for steps in range(1, 5):
        state = run_steps(problem_of(q, k, v), q, k, v, BLOCKS, steps)
        keys, values = (tensor[:, :, : steps * BLOCKS[1]] for tensor in (k, v))
        assert_is_attention(state.o.to(q.dtype), q, keys, values)
        torch.testing.assert_close(state.m + state.l.log(), exact_lse(q, keys).float())


@pytest.mark.parametrize("cuts", [(1,), (17, 18), (5, 21, 39)])
def test_m_and_l_merged_over_any_split_give_the_softmax_of_the_whole_row(cuts):
    q, k, v, _ = random_inputs(8, 40, 16, heads=1)
    q = q * 8  # so that the parts' maxima lie far apart
    parts = []
    for start, stop in pairwise((0, *cuts, 40)):
        inputs = q, k[:, :, start:stop], v[:, :, start:stop]
        parts.append(run_steps(problem_of(*inputs), *inputs, BLOCKS, steps=3))
    maximum = torch.stack([part.m for part in parts]).amax(0)
    total = sum(torch.exp(part.m - maximum) * part.l for part in parts)
    scores = q.double() @ k.double().mT / 4
    merged = torch.exp(scores - maximum[..., None]) / total[..., None]
    torch.testing.assert_close(merged.float(), scores.softmax(-1).float(), rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    ("dim", "sram_kb", "blocks"),
    [(64, 8, (16, 16)), (64, 128, (64, 256)), (64, 227, (64, 256)), (80, 64, (64, 64))],
)
def test_the_budget_sets_the_blocks(dim, sram_kb, blocks):
    q = torch.empty(1, 1, 1024, dim, dtype=torch.float16)
    assert block_sizes(problem_of(q, q, q), sram_kb * 1024) == blocks


def test_no_keys_give_zero_and_what_cannot_be_done_is_named():
    q, k, v, _ = random_inputs(4, 4, 16, heads=1)
    assert not flash_attention_v1(q, k[:, :, :0], v[:, :, :0]).any()
    for budget in (0, float("nan"), "64", True):
        with pytest.raises(ValueError, match="sram_kb must be a positive number"):
            flash_attention_v1(q, k, v, sram_kb=budget)
    with pytest.raises(NotImplementedError, match="no backward pass"):
        flash_attention_v1(q.requires_grad_(), k, v).sum().backward()
