"""The functions that stand in for torch's SDPA and for FlashAttention-2's."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

from attnkernels import naive_attention, scaled_dot_product_attention
from attnkernels.flash_attn import flash_attn_func, flash_attn_varlen_func
from flash.batches import random_batch
from flash.exactness import DEVICE, differentiate, needs_hopper, random_inputs


def assert_as_torch(q, k, v, **options):
    def run(attention, dtype):
        leaves = [each.detach().to(dtype).requires_grad_() for each in (q, k, v)]
        own = dict(options)
        if type(own.get("attn_mask")) is torch.Tensor and own["attn_mask"].is_floating_point():
            own["attn_mask"] = own["attn_mask"].to(dtype)
        out = attention(*leaves, **own)
        d_out = torch.arange(out.numel(), device=DEVICE).cos().view(out.shape).to(dtype)
        return out, *torch.autograd.grad(out, leaves, d_out, materialize_grads=True)

    found = run(scaled_dot_product_attention, torch.float32)
    expected = run(F.scaled_dot_product_attention, torch.float64)
    torch.testing.assert_close(found, [each.float() for each in expected])


def draw(*shape):
    return torch.randn(
        shape, generator=torch.Generator(DEVICE).manual_seed(sum(shape)), device=DEVICE
    )


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(5, 8), (9, 8), (9, 4)], {"is_causal": True}),
        ([(0, 5, 8), (0, 9, 8), (0, 9, 4)], {}),
        ([(2, 9, 8), (2, 5, 8), (2, 5, 8)], {"is_causal": True, "scale": 0.7}),
        ([(2, 2, 1, 5, 8), (2, 1, 9, 8), (2, 1, 2, 9, 8)], {"attn_mask": draw(2, 1, 1, 1, 9) > -1}),
        ([(1, 6, 5, 8), (1, 2, 9, 8), (1, 3, 9, 8)], {"enable_gqa": True, "attn_mask": draw(5, 9)}),
        ([(1, 1, 5, 8), *[(1, 1, 9, 8)] * 2], {"attn_mask": causal_lower_right(5, 9)}),
        ([(1, 1, 5, 8), *[(1, 1, 9, 8)] * 2], {"attn_mask": causal_upper_left(5, 9)}),
    ],
)
def test_sdpa_has_the_meaning_of_torchs(shapes, options):
    assert_as_torch(*(draw(*shape) + index for index, shape in enumerate(shapes)), **options)


def test_sdpa_on_torchs_own_samples():
    from torch.testing._internal.common_methods_invocations import (
        sample_inputs_scaled_dot_product_attention as samples,
    )

    torch.manual_seed(0)
    drawn = list(samples(None, DEVICE, torch.float32, False))
    assert len(drawn) > 10
    for sample in drawn:
        # The samples reach 9, where fp32 rounds more than assert_close allows for.
        tensors = [each[:1] / 9 for each in (sample.input, *sample.args)]
        options = {k: v[:1] if torch.is_tensor(v) else v for k, v in sample.kwargs.items()}
        if options.get("dropout_p"):
            out = scaled_dot_product_attention(*tensors, **options)
            assert out.shape == F.scaled_dot_product_attention(*tensors, **options).shape
        else:
            assert_as_torch(*tensors, **options)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(8,), (9, 8), (9, 8)], {}, "query is"),
        ([(5, 8), (9, 8), (8, 8)], {"is_causal": True}, "value is"),
        ([(4, 5, 8), (2, 9, 8), (2, 9, 8)], {}, "broadcast"),
        ([(5, 8), (9, 8), (9, 8)], {"attn_mask": draw(5, 8)}, "attn_mask is"),
    ],
)
def test_sdpa_names_a_bad_argument(shapes, options, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        scaled_dot_product_attention(*(draw(*shape) for shape in shapes), **options)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ((0.0, 0.3, True), {"scale": 0.3, "causal": True}),
        ((0.0, None, False, (-1, 2), 5.0), {"window": (99, 2), "softcap": 5.0}),
        ((0.0, None, True, (4, -1)), {"causal": True, "window": 5}),
    ],
)
def test_flash_attn_func(theirs, ours):
    q, k, v, _ = random_inputs(20, 30, 16, kv_heads=1, layout="bshd")
    slopes = torch.tensor([0.5, 0.1], device=DEVICE)
    tensors = (each.transpose(1, 2) for each in (q, k, v))
    out, lse, _ = flash_attn_func(*tensors, *theirs, alibi_slopes=slopes, return_attn_probs=True)
    expected = naive_attention(q, k, v, alibi=slopes, **ours).transpose(1, 2)
    torch.testing.assert_close(out, expected, atol=4e-3, rtol=0)
    assert lse.shape == (1, 2, 20)


@pytest.mark.parametrize("page_size", [None, 16])
def test_flash_attn_varlen_func(page_size):
    (q, k, v, _), lengths = random_batch([3, 20], [40, 20], 16, page_size=page_size)
    starts = torch.tensor([0, 40, 60], dtype=torch.int32, device=DEVICE)
    own = lengths["cu_seqlens_q"], starts, 20, 40
    out = flash_attn_varlen_func(q, k, v, *own, causal=True, block_table=lengths.get("page_table"))
    expected = naive_attention(q, k, v, causal=True, **lengths)
    torch.testing.assert_close(out, expected, atol=4e-3, rtol=0)


@needs_hopper
def test_deterministic_keeps_the_order_of_the_sums(fused_launches):
    inputs = [each.transpose(1, 2) for each in random_inputs(2048, 2048, 128)]
    first, second = (differentiate(flash_attn_func, *inputs, deterministic=True) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert fused_launches() == 0
    differentiate(flash_attn_func, *inputs)
    assert fused_launches() == 1
