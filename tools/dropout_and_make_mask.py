"""Two comparisons that are no case of a sweep: dropout, and the time to prepare a mask.

    python tools/dropout_and_make_mask.py

It needs a GPU. A reference cannot know which weights a kernel drops, so nothing here is checked:
the kernel's own tests do that.
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask
from torch.nn.functional import scaled_dot_product_attention
from triton.testing import do_bench

from attnkernels import flash_attention, make_mask

ROUNDS = 5
DROPOUT = 0.1
Call = Callable[[], Any]


def on_the_gpu(call: Call) -> float:
    return float(do_bench(call, warmup=2, rep=20, return_mode="median")) / 1e3


def by_the_clock(call: Call) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - started


def compare(what: str, ours: Call, theirs: Call, seconds_of: Callable[[Call], float]) -> None:
    ours(), theirs()
    rounds = [(seconds_of(ours), seconds_of(theirs)) for _ in range(ROUNDS)]
    mine, other = map(median, zip(*rounds, strict=True))
    print(f"{what:44}{mine * 1e6:9.0f} µs against {other * 1e6:9.0f} µs: {other / mine:.2f}×")


def dropout(batch: int, length: int) -> None:
    q, k, v, d_out = torch.randn(4, batch, 16, length, 128, dtype=torch.bfloat16, device="cuda")
    leaves = [each.requires_grad_() for each in (q, k, v)]
    calls = (
        partial(flash_attention, *leaves, dropout=DROPOUT),
        partial(scaled_dot_product_attention, *leaves, dropout_p=DROPOUT),
    )
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        compare(f"dropout, N={length}, forward, cuDNN", *calls, on_the_gpu)
        back = (partial(torch.autograd.grad, call(), leaves, d_out, True) for call in calls)
        compare(f"dropout, N={length}, backward, cuDNN", *back, on_the_gpu)


def preparing(length: int) -> None:
    document = torch.arange(length, device="cuda") * 7 // length

    def sees(request: Any, head: Any, row: Any, key: Any) -> Any:
        return (document[row] == document[key]) & (key <= row)

    makers = (
        make_mask,
        partial(make_mask, compiled=True),
        torch.compile(create_block_mask, dynamic=False),
    )
    calls = (partial(make, sees, 1, 1, length, length, device="cuda") for make in makers)
    *ours, theirs = calls
    for name, call in zip(("eager", "compiled"), ours, strict=True):
        compare(f"make_mask, {name}, N={length}", call, theirs, by_the_clock)


if __name__ == "__main__":
    dropout(16, 1024)
    dropout(4, 4096)
    for tokens in (1024, 65536):  # at 16k, the peer took over 100 s to compile
        preparing(tokens)
