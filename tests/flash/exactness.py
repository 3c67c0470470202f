"""Holds a kernel to the one tolerance: twice naive attention's error, plus a rounding step."""

import pytest
import torch

from attnkernels import flash_attention, flash_attention_varlen, naive_attention

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
IS_HOPPER = DEVICE == "cuda" and torch.cuda.get_device_capability()[0] == 9
needs_hopper = pytest.mark.skipif(not IS_HOPPER, reason="needs a Hopper GPU")
PATHS = ["portable", pytest.param("hopper", marks=needs_hopper)]
KNOBS = {"path", "block_m", "block_n", "num_warps", "num_stages", "batch_invariant"}
NAMES = ("output", "dQ", "dK", "dV", "the gradient of the sinks or the bias", "that of the bias")


def random_inputs(
    q_len,
    kv_len,
    dim,
    *,
    value_dim=None,
    batch=1,
    heads=2,
    kv_heads=None,
    dtype=torch.float16,
    layout="bhsd",
    seed=0,
):
    """q, k, v and the output's gradient."""
    generator = torch.Generator(DEVICE).manual_seed(seed)

    def draw(*shape):
        return torch.randn(shape, generator=generator, device=DEVICE).to(dtype)

    def tensor(count, length, dim):
        if layout == "bshd":
            return draw(batch, length, count, dim).transpose(1, 2)
        if layout == "packed":  # one of q, k and v from a fused projection
            return draw(batch, length, 3, count, dim)[:, :, 1].transpose(1, 2)
        if layout == "unaligned":
            return draw(batch, count, length, 2 * dim + 1)[..., 1::2]
        return draw(batch, count, length, dim)

    kv_heads = kv_heads or heads
    return (
        tensor(heads, q_len, dim),
        tensor(kv_heads, kv_len, dim),
        tensor(kv_heads, kv_len, value_dim or dim),
        tensor(heads, q_len, value_dim or dim),
    )


def differentiate(attention, q, k, v, d_out, **options):
    leaves = [tensor.detach().requires_grad_() for tensor in (q, k, v)]
    if d_out is None:
        return (attention(q, k, v, **options),)
    for name in ("sinks", "bias"):
        if options.get(name) is not None:
            options[name] = options[name].detach().requires_grad_()
            leaves.append(options[name])
    out = attention(*leaves[:3], **options)
    return out.detach(), *torch.autograd.grad(out, leaves, d_out)


def assert_within_tolerance(name, result, naive, exact):
    assert (result.shape, result.dtype) == (naive.shape, naive.dtype)
    error, naive_error = ((tensor - exact).abs().max().item() for tensor in (result, naive))
    allowed = 2 * naive_error + torch.finfo(result.dtype).eps * exact.abs().max().item()
    assert error <= allowed, f"{name} is off by {error:.3g}; {allowed:.3g} is allowed"


def assert_exact(inputs, **options):
    """Only the forward pass, if the last input is None."""
    knobs = {name: options.pop(name) for name in options.keys() & KNOBS}
    attention = flash_attention_varlen if "cu_seqlens_q" in options else flash_attention
    results = differentiate(attention, *inputs, **options, **knobs)
    naive = differentiate(naive_attention, *inputs, **options)
    wide = (None if tensor is None else tensor.double() for tensor in inputs)
    if "bias" in options:
        options["bias"] = options["bias"].double()
    exact = differentiate(naive_attention, *wide, **options)
    for name, *compared in zip(NAMES[: len(results)], results, naive, exact, strict=True):
        if compared[0].dim() == 1:  # a sum of many roundings, in fp32: it has the inputs' step
            compared[:2] = (tensor.to(inputs[0].dtype) for tensor in compared[:2])
        assert_within_tolerance(name, *compared)
    return results


def exact_lse(q, k, *, causal=False):
    k = k.repeat_interleave(q.shape[1] // k.shape[1], dim=1)
    scores = q.double() @ k.double().mT * q.shape[-1] ** -0.5
    if causal:
        seen = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device)
        scores = scores.masked_fill(~seen.tril(k.shape[2] - q.shape[2]), -torch.inf)
    return scores.logsumexp(-1)
