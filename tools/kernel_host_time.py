"""The host time of `flash_attention` on a growing cache, which a sweep cannot show. Needs a GPU.

python tools/kernel_host_time.py

It exits 1 if decoding takes more than 40 µs a call or compiles after its first call.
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


def main() -> None:
    ours, compiles = decode(flash_attention)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        theirs, _ = decode(partial(scaled_dot_product_attention, enable_gqa=True))
    for name, times in (("flash", ours), ("sdpa-flash", theirs)):
        figures = (f"{f.__name__} {f(times) * 1e6:.0f} µs" for f in (median, mean, max))
        print(f"Decoding from a growing cache, {name}: {', '.join(figures)}")
    print(f"Kernels compiled after the first call: {compiles}")
    sys.exit(median(ours) > MOST_DECODE_SECONDS or compiles > 0)


if __name__ == "__main__":
    main()
