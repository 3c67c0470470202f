"""A seeded search over shapes, features and ranges of values. ATTNBENCH_SEEDS=200 widens it."""

import os
import random

import pytest
import torch

from attnkernels import flash_attention, flash_attention_varlen, naive_attention
from flash.batches import drawn_bias, drawn_mask, random_batch
from flash.exactness import DEVICE, assert_exact, random_inputs

ON_GPU = DEVICE == "cuda"
SEEDS = range(int(os.environ.get("ATTNBENCH_SEEDS", "4")))
LONGEST, VALUES_A_SHAPE = (3000, 6) if ON_GPU else (100, 2)


def draw_call(dice):
    """Its inputs, its options, and the index of the first request's queries."""
    dtypes = [torch.float16, torch.float32, *[torch.bfloat16] * (3 * ON_GPU)]
    dim = dice.choice([40, 64, 80, 128, 128, 192, 256, 320, 512] if ON_GPU else [16, 40])
    kv_heads, causal = dice.choice([1, 2, 8] if ON_GPU else [1]), dice.random() < 0.7
    shape = {
        "heads": kv_heads * dice.choice([1, 2, 3, 8] if ON_GPU else [1, 2]),
        "kv_heads": kv_heads,
        "value_dim": dice.choice([dim, dim, dim, 64]),
        "dtype": dice.choice(dtypes),
    }
    options = {
        "causal": causal,
        "window": dice.randint(2, LONGEST) if dice.random() < 0.3 else None,
        "softcap": dice.choice([None, None, None, 30.0]),
        "scale": dice.choice([None, None, None, -0.1]),
        "path": dice.choice([None, None, "portable"]),
        "batch_invariant": dice.random() < 0.2,
    }
    # A sink's gradient is one number. In fp32, luck decides whether naive attention's is closer.
    if dice.random() < 0.25 and shape["dtype"] != torch.float32:
        options["sinks"] = torch.linspace(-2, 9, shape["heads"], device=DEVICE)
    if dice.random() < 0.2:
        options["alibi"] = torch.logspace(-1, -8, shape["heads"], 2, device=DEVICE)
    keys = [round(LONGEST ** dice.uniform(0.4, 1)) for _ in range(dice.randint(2, 5))]
    queries = [dice.choice([1, dice.randint(1, length), length, length]) for length in keys]
    storage = dice.choice(["dense", "dense", "packed", "paged"])
    if storage == "dense":
        layout = dice.choice(["bhsd", "bshd"])
        inputs = random_inputs(max(queries), max(keys), dim, batch=2, layout=layout, **shape)
        return inputs, options | draw_pairs(dice, *inputs[:2]), slice(1)
    page_size = dice.choice([16, 64, 256]) if storage == "paged" else None
    (*inputs, d_out), lengths = random_batch(queries, keys, dim, page_size=page_size, **shape)
    return (*inputs, None if page_size else d_out), options | lengths, slice(queries[0])


def draw_pairs(dice, q, k):
    def shape():
        return [dice.choice([1, size, size]) for size in (*q.shape[:3], k.shape[2])]

    pairs = {}
    if dice.random() < 0.6:
        pairs["mask"] = drawn_mask(*shape(), seed=dice.randrange(99))
    if dice.random() < 0.3:
        pairs["bias"] = drawn_bias(*shape()[:3], k.shape[2], dtype=q.dtype)
    return pairs


def draw_values(dice, q, k, v, d_out):
    q, k = q * dice.choice([0.01, 1, 1, 2, 4, 8, 30]), k.clone()
    if dice.random() < 0.3:  # as in trained models, one channel moves all of a row's scores
        q[..., 0], k[..., 0] = dice.choice([-20, 20]), 20
    power = dice.choice([0, 0, -4, 4] if v.dtype == torch.float16 else [0, 0, -80, 80])
    return q, k, v * 2.0**power, d_out


@pytest.mark.usefixtures("lazy_shift", "fused_launches")
@pytest.mark.parametrize("seed", SEEDS)
def test_any_call_is_exact_repeats_and_keeps_requests_apart(seed):
    dice = random.Random(seed)
    drawn, options, first = draw_call(dice)
    attention = flash_attention_varlen if "cu_seqlens_q" in options else flash_attention
    shared = {name: options[name] for name in options.keys() - {"path", "batch_invariant"}}
    for _ in range(VALUES_A_SHAPE):
        q, k, v, _ = inputs = draw_values(dice, *drawn)
        out = assert_exact(inputs, **options)[0]
        if q.element_size() == 2:  # on large scores, naive attention's own error allows too much
            exact = naive_attention(q.double(), k.double(), v.double(), **shared)
            steps = 2 if options["softcap"] is None else 2 + 2**-6 / torch.finfo(q.dtype).eps
            # A sink may take so much of the weight that the output is below what fp16 holds.
            size = exact.abs().max().clamp(min=torch.finfo(q.dtype).tiny)
            assert (out - exact).abs().max() <= steps * torch.finfo(q.dtype).eps * size
        assert torch.equal(attention(q, k, v, **options), out)
        louder = q * 40
        louder[first] = q[first]
        assert torch.equal(attention(louder, k, v, **options)[first], out[first])
