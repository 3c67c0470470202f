"""The host time of `flash_attention` where a sweep cannot show it. Needs a GPU.

python tools/kernel_host_time.py

It exits 1 if decoding takes more than 40 µs a call or compiles after its first call, or if a
backward pass takes longer than cuDNN's.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import mean, median

import torch
import triton
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from attnkernels import flash_attention

MOST_DECODE_SECONDS = 40e-6


def draw(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def host_seconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def decode(attention: Callable[..., Tensor]) -> tuple[list[float], int]:
    """Every call has one more key, in new tensors. Gives the times, and the late compiles."""
    compiles, times = [], []
    for keys in range(999, 3000):
        q, k, v = draw(4, 32, 1, 128), draw(4, 8, keys, 128), draw(4, 8, keys, 128)
        times.append(host_seconds(partial(attention, q, k, v)))
        triton.knobs.runtime.jit_cache_hook = lambda **_: compiles.append(1)
    triton.knobs.runtime.jit_cache_hook = None
    return times[1:], len(compiles)


def backward(*attentions: Callable[..., Tensor]) -> list[float]:
    """In turns, as the host's speed drifts."""
    leaves = [draw(4, 16, 4096, 128).requires_grad_() for _ in "qkv"]
    d_out = draw(*leaves[0].shape)
    calls = [partial(torch.autograd.grad, f(*leaves), leaves, d_out, True) for f in attentions]
    rounds = [[host_seconds(call) for call in calls] for _ in range(200)]
    return [median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    ours, compiles = decode(flash_attention)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        theirs, _ = decode(partial(scaled_dot_product_attention, enable_gqa=True))
    for name, times in (("flash", ours), ("sdpa-flash", theirs)):
        figures = (f"{f.__name__} {f(times) * 1e6:.0f} µs" for f in (median, mean, max))
        print(f"Decoding from a growing cache, {name}: {', '.join(figures)}")
    print(f"Kernels compiled after the first call: {compiles}")
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        flash, cudnn = backward(flash_attention, scaled_dot_product_attention)
    print(f"A backward pass: flash {flash * 1e6:.0f} µs, sdpa-cudnn {cudnn * 1e6:.0f} µs")
    sys.exit(median(ours) > MOST_DECODE_SECONDS or compiles > 0 or flash > cudnn)


if __name__ == "__main__":
    main()
