"""Checks a call's arguments, and describes the work that it asks for."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
LARGEST_HEAD_DIM = 256


@dataclass(frozen=True, kw_only=True)
class Problem:
    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    head_dim: int
    value_dim: int
    dtype: torch.dtype
    device: torch.device
    causal: bool
    scale: float
    window: int | None

    @property
    def group(self) -> int:
        """How many query heads share a key/value head."""
        return self.heads // self.kv_heads

    @property
    def keys_a_row(self) -> int:
        """The most keys that a query sees."""
        return min(self.kv_len, self.window or self.kv_len)

    @property
    def padded_dim(self) -> int:
        """Tiles are powers of two, and tensor cores need 16."""
        return max(1 << (self.head_dim - 1).bit_length(), 16)

    @property
    def row_bytes(self) -> int:
        return self.padded_dim * self.dtype.itemsize

    @property
    def scale_log2(self) -> float:
        """The kernels work in base 2, whose exponential is one instruction."""
        return self.scale * math.log2(math.e)


class Saved(NamedTuple):
    """What the backward pass starts from."""

    q: Tensor
    k: Tensor
    v: Tensor
    out: Tensor
    d_out: Tensor
    lse: Tensor
    d_lse: Tensor | None


def describe(
    q: Tensor, k: Tensor, v: Tensor, *, causal: bool, scale: float | None, window: int | None
) -> Problem:
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.dim() != 4:
            raise ValueError(
                f"{name} must be (batch, heads, seq, head_dim), not {tuple(tensor.shape)}"
            )
        if not tensor.is_floating_point():
            raise TypeError(f"{name} must have a floating-point dtype, not {tensor.dtype}")
        if tensor.dtype != q.dtype:
            raise TypeError(f"{name} is {tensor.dtype}, but q is {q.dtype}")
        if tensor.device != q.device:
            raise ValueError(f"{name} is on {tensor.device}, but q is on {q.device}")
    batch, heads, q_len, head_dim = q.shape
    _, kv_heads, kv_len, _ = k.shape
    if k.shape[0] != batch or k.shape[3] != head_dim:
        raise ValueError(
            f"k is {tuple(k.shape)}, but must have q's batch ({batch}) and head_dim ({head_dim})"
        )
    if v.shape[:3] != k.shape[:3]:
        raise ValueError(f"v is {tuple(v.shape)}, but k is {tuple(k.shape)}")
    if head_dim == 0:
        raise ValueError("q must have a head_dim of at least 1")
    if kv_heads == 0 or heads % kv_heads:
        raise ValueError(f"k has {kv_heads} heads, which does not divide q's {heads}")
    if not isinstance(causal, bool):
        raise TypeError(f"causal must be True or False, not {causal!r}")
    if scale is not None and (isinstance(scale, bool) or not isinstance(scale, int | float)):
        raise TypeError(f"scale must be a number, not {scale!r}")
    if scale is not None and not -math.inf < scale < math.inf:
        raise ValueError(f"scale must be finite, not {scale}")
    if window is not None:
        if isinstance(window, bool) or not isinstance(window, int | torch.SymInt) or window < 1:
            raise ValueError(f"window must be a positive integer, not {window!r}")
        if not causal:
            raise ValueError("window needs causal=True")
    return Problem(
        batch=batch,
        heads=heads,
        kv_heads=kv_heads,
        q_len=q_len,
        kv_len=kv_len,
        head_dim=head_dim,
        value_dim=v.shape[3],
        dtype=q.dtype,
        device=q.device,
        causal=causal,
        scale=head_dim**-0.5 if scale is None else float(scale),
        window=window,
    )


def check_limits(problem: Problem) -> None:
    """Those of the Triton kernels. Naive attention has none."""
    if problem.dtype not in DTYPES:
        raise TypeError(f"q must be float16, bfloat16 or float32, not {problem.dtype}")
    if problem.value_dim != problem.head_dim:
        raise ValueError(f"v has a head size of {problem.value_dim}, but k of {problem.head_dim}")
    if problem.head_dim > LARGEST_HEAD_DIM:
        raise ValueError(f"q has a head_dim of {problem.head_dim}; the most is {LARGEST_HEAD_DIM}")
