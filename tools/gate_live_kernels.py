"""The kernels of the scratch repository in which `gate_live.py` runs its gates.

They are kept apart from `attnkernels` so that the planted change stays the same size.
"""

# ruff: noqa: ANN001

import os
from typing import Any

import torch
import triton
import triton.language as tl

BLOCK = 128
TILES = {"BLOCK_M": BLOCK, "BLOCK_N": BLOCK, "num_warps": 8, "num_stages": 2}
LOG2_E = 1.4426950408889634
WAIT_CYCLES = 2400  # of `waiting`
SPIN_CYCLES = 2000  # of `spinning`, which adds these by batch, length and head size:
MORE_CYCLES: dict[tuple[int, int, int], int] = {}


@triton.jit
def _clock() -> tl.tensor:
    return tl.inline_asm_elementwise("mov.u64 $0, %clock64;", "=l", [], tl.int64, False, 1)


@triton.jit
def attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    o_ptr,
    seq_len,
    scale,
    HEAD_DIM: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    WAIT: tl.constexpr = 0,
) -> None:
    if WAIT:
        until = _clock() + WAIT
        while _clock() < until:
            pass
    first_row = tl.program_id(0) * BLOCK_M
    rows = first_row + tl.arange(0, BLOCK_M)
    head = tl.program_id(1) * seq_len * HEAD_DIM + tl.arange(0, HEAD_DIM)[None, :]
    q = tl.load(q_ptr + head + rows[:, None] * HEAD_DIM)
    m_i = tl.full([BLOCK_M], -1e30, tl.float32)
    l_i = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, HEAD_DIM], tl.float32)
    end = first_row + BLOCK_M if CAUSAL else seq_len
    for start in range(0, end, BLOCK_N):
        keys = tl.multiple_of(tl.maximum(start, 0), BLOCK_N) + tl.arange(0, BLOCK_N)
        k = tl.load(k_ptr + head + keys[:, None] * HEAD_DIM)
        v = tl.load(v_ptr + head + keys[:, None] * HEAD_DIM)
        scores = tl.dot(q, tl.trans(k))
        if CAUSAL:
            scores = tl.where(rows[:, None] >= keys[None, :], scores, float("-inf"))
        m_new = tl.maximum(m_i, tl.max(scores, 1) * scale)
        p = tl.exp2(scores * scale - m_new[:, None])
        # Whatever was summed before key 0 is forgotten, so a loop may start early, and only waste.
        alpha = tl.where(start == 0, 0.0, tl.exp2(m_i - m_new))
        l_i = l_i * alpha + tl.sum(p, 1)
        acc = tl.dot(p.to(v.dtype), v, acc * alpha[:, None])
        m_i = m_new
    tl.store(o_ptr + head + rows[:, None] * HEAD_DIM, (acc / l_i[:, None]).to(q.dtype))


autotuned_kernel = triton.autotune(
    [
        triton.Config({"BLOCK_M": 128, "BLOCK_N": 64}, num_warps=8, num_stages=3),
        triton.Config({"BLOCK_M": 64, "BLOCK_N": 32}, num_warps=4, num_stages=2),
    ],
    key=["seq_len", "HEAD_DIM", "CAUSAL"],
    # Triton's own timer needs a GPU.
    do_bench=(lambda call, quantiles: [1.0] * 3) if os.environ.get("TRITON_INTERPRET") else None,
)(attention_kernel)


def fixed(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    return _launch(attention_kernel, q, k, v, causal, **TILES)


def waiting(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """Idles first, so that a change can add a fraction of a microsecond."""
    return _launch(attention_kernel, q, k, v, causal, **TILES, WAIT=WAIT_CYCLES)


def spinning(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """SDPA after an idle kernel, which a change can lengthen by any share."""
    torch.cuda._sleep(SPIN_CYCLES + MORE_CYCLES.get((len(q), q.shape[2], q.shape[3]), 0))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def autotuned(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    return _launch(autotuned_kernel, q, k, v, causal)


def _launch(
    kernel: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, **tiles: int
) -> torch.Tensor:
    batch, heads, seq_len, head_dim = q.shape
    if seq_len % BLOCK or k.shape != q.shape:
        raise NotImplementedError(f"needs self-attention over a multiple of {BLOCK} tokens")
    out = torch.empty_like(q)
    kernel[lambda meta: (seq_len // meta["BLOCK_M"], batch * heads)](
        q, k, v, out, seq_len, head_dim**-0.5 * LOG2_E, HEAD_DIM=head_dim, CAUSAL=causal, **tiles
    )
    return out


def eager(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """Plain torch, for the CPU mode, where Triton is interpreted and so is not timed."""
    for _ in range(0, BLOCK, BLOCK):
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    return out
