"""Matrix products in plain Triton, with fp32 on the tensor cores too.

An operand is a tuple of parts, each about 2^-8 of the one before. Three bf16 parts hold all of an
fp32's bits, and six of their nine products are large enough to matter. Triton's "bf16x6" does the
same, but it cannot share the parts between products, nor give a transposed one the same bits.

The parts of a wide head leave no room for a useful tile. Its operands stay whole: in fp64 where
the tensor cores are fast at that and it fits, and else in fp32, without the tensor cores.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from attnkernels.common.scores import EXPONENT, with_bits
from attnkernels.common.softmax import LN_2
from attnkernels.compat import INTERPRETED
from attnkernels.hardware import Hardware
from attnkernels.problem import Problem
from attnkernels.tiles import WIDE

ON_A_GPU = tl.constexpr(not INTERPRETED)  # the interpreter has no bf16


def precision_of(problem: Problem, hardware: Hardware, depth: int) -> dict[str, Any]:
    """The fields of a portable kernel's constants that say how it multiplies rows this wide."""
    is_fp32, whole = problem.dtype == torch.float32, 0
    if is_fp32 and depth > WIDE:
        whole = 32
    elif is_fp32 and depth == WIDE and hardware.is_hopper:
        whole = 64
    fine = is_fp32 and whole != 32
    return {"whole": whole, "fine": fine, "rough_tanh": hardware.runs_ptx and not is_fp32}


@triton.jit
def in_parts(x: tl.tensor, C: tl.constexpr, FINE: tl.constexpr = False) -> tl.tuple:
    """If FINE, a fourth part comes first: each row, rounded to the 8th bit of its largest value.

    That is a grid, on which a sum of products does not round at all.
    """
    parts = ()
    if FINE and C.whole == 0:
        power = with_bits(tl.max(tl.abs(x), 1, keep_dims=True), EXPONENT, 0)
        rounder = tl.minimum(power, 2.0**110) * (1.5 * 2.0**16)
        lead = with_bits(x + rounder - rounder, ~0xFFFF, 0)
        parts, x = (lead.to(tl.bfloat16) if ON_A_GPU else lead,), x - lead
    if C.whole:
        parts += (x.to(tl.float64 if C.whole == 64 else tl.float32),)
    elif x.dtype == tl.float32 and ON_A_GPU:
        for _ in tl.static_range(3):
            part, x = _take_bf16(x)
            parts += (part,)
    else:
        parts += (x,)
    return parts


@triton.jit
def multiply(a: tl.tuple, b: tl.tuple, sums: tl.tensor) -> tl.tensor:
    """sums + a·b."""
    if len(a) == 1:
        sums = _dot(a[0], b[0], sums)
    else:  # the tensor cores round towards 0, which would add up over a long row
        sums += _sum_terms(a, b, 2, 0, False)
    return sums


@triton.jit
def multiply_rows(
    a: tl.tuple, b: tl.tuple, FINE: tl.constexpr = False, SWAPPED: tl.constexpr = False
) -> tl.tuple:
    """a·bᵀ, and if FINE what rounding has left out of it. SWAPPED gives the bits of (b·aᵀ)ᵀ."""
    b = [part.T for part in b]
    if b[0].dtype == tl.float64:
        wide = tl.dot(a[0], b[0])
        products = wide.to(tl.float32)
        left_out = (wide - products).to(tl.float32)
    elif FINE:
        lead, rest = _sum_terms(a, b, 0, 0, SWAPPED), _sum_terms(a, b, 3, 1, SWAPPED)
        products, left_out = two_sum(lead, rest)
    else:
        products, left_out = _sum_terms(a, b, 2, 0, SWAPPED), 0.0
    return products, left_out


@triton.jit
def two_sum(large: tl.tensor, small: tl.tensor) -> tl.tuple:
    """Their sum, and what its rounding leaves out."""
    total = large + small
    return total, large - total + small


@triton.jit
def refined(p: tl.tensor, lacking: tl.tensor, FINE: tl.constexpr) -> tl.tensor:
    """Weights as if their scores had not been rounded, which at 100 costs them 30 fp32 steps."""
    if FINE:  # the bounds are for huge scores
        p += p * tl.minimum(tl.maximum(lacking * LN_2, -0.5), 0.5)
    return p


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, sums: tl.tensor) -> tl.tensor:
    if ON_A_GPU and a.dtype != tl.float64:
        sums = tl.dot(a, b, sums, "ieee")
    else:  # and in fp32 numpy would round a row by its place in the tile, as no GPU does
        sums += tl.dot(a.to(tl.float64), b.to(tl.float64)).to(tl.float32)
    return sums


@triton.jit
def _take_bf16(x: tl.tensor) -> tl.tuple:
    """Also what remains. Triton would convert one value at a time, at an eighth of the rate."""
    code: tl.constexpr = (
        "{ .reg .b32 pair, low, high; cvt.rn.bf16x2.f32 pair, $4, $3;"
        "shl.b32 low, pair, 16; and.b32 high, pair, 0xffff0000;"
        "sub.f32 low, $3, low; sub.f32 $2, $4, high; mov.b32 $1, low; mov.b32 $0, pair; }"
    )
    return tl.inline_asm_elementwise(code, "=r,=r,=r,r,r", [x], (tl.bfloat16, tl.float32), True, 2)


@triton.jit
def _sum_terms(
    a: tl.tuple, b: tl.tuple, SMALLEST: tl.constexpr, LARGEST: tl.constexpr, SWAPPED: tl.constexpr
) -> tl.tensor:
    sums = tl.zeros([a[0].shape[0], b[0].shape[1]], tl.float32)
    return add_ranks(sums, a, b, SMALLEST, LARGEST, SWAPPED)


@triton.jit
def add_ranks(
    sums: tl.tensor,
    a: tl.tuple,
    b: tl.tuple,
    SMALLEST: tl.constexpr,
    LARGEST: tl.constexpr,
    SWAPPED: tl.constexpr = False,
) -> tl.tensor:
    """Terms of a·b. A term's rank is the sum of its parts' indices. The smallest terms go first."""
    for rank in tl.static_range(SMALLEST, LARGEST - 1, -1):
        for i in tl.static_range(rank + 1):
            if i < len(a) and rank - i < len(a):
                if SWAPPED:
                    sums = _dot(a[rank - i], b[i], sums)
                else:
                    sums = _dot(a[i], b[rank - i], sums)
    return sums
