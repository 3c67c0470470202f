"""Matrix products in plain Triton, with fp32 on the tensor cores too.

An operand is a tuple of parts, each about 2^-8 of the one before. Three bf16 parts hold all of an
fp32's bits, and six of their nine products are large enough to matter. Triton's "bf16x6" does the
same, but it cannot share the parts between products, nor give a transposed one the same bits.
"""

import triton
import triton.language as tl

from attnkernels.common.scores import EXPONENT, with_bits
from attnkernels.common.softmax import LN_2
from attnkernels.compat import INTERPRETED

ON_A_GPU = tl.constexpr(not INTERPRETED)  # the interpreter has no bf16


@triton.jit
def in_parts(x: tl.tensor, FINE: tl.constexpr = False, WHOLE: tl.constexpr = False) -> tl.tuple:
    """If FINE, a fourth part comes first: each row, rounded to the 8th bit of its largest value.

    That is a grid, on which a sum of products does not round at all. A WHOLE fp32 operand takes
    less room, and does without the tensor cores.
    """
    parts = ()
    if FINE:
        power = with_bits(tl.max(tl.abs(x), 1, keep_dims=True), EXPONENT, 0)
        rounder = tl.minimum(power, 2.0**110) * (1.5 * 2.0**16)
        lead = with_bits(x + rounder - rounder, ~0xFFFF, 0)
        parts, x = (lead.to(tl.bfloat16) if ON_A_GPU else lead,), x - lead
    if x.dtype == tl.float32 and ON_A_GPU and not WHOLE:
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
    if FINE:
        lead, rest = _sum_terms(a, b, 0, 0, SWAPPED), _sum_terms(a, b, 3, 1, SWAPPED)
        products = lead + rest
        left_out = lead - products + rest
    else:
        products, left_out = _sum_terms(a, b, 2, 0, SWAPPED), 0.0
    return products, left_out


@triton.jit
def refined(p: tl.tensor, lacking: tl.tensor, FINE: tl.constexpr) -> tl.tensor:
    """Weights as if their scores had not been rounded, which at 100 costs them 30 fp32 steps."""
    if FINE:  # the bounds are for huge scores
        p += p * tl.minimum(tl.maximum(lacking * LN_2, -0.5), 0.5)
    return p


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, sums: tl.tensor) -> tl.tensor:
    if ON_A_GPU:
        sums = tl.dot(a, b, sums, "ieee")
    else:  # in fp32, numpy would round a row by its place in the tile, as no GPU does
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
    """A term's rank is the sum of its parts' indices. The smallest terms go first."""
    sums = tl.zeros([a[0].shape[0], b[0].shape[1]], tl.float32)
    for rank in tl.static_range(SMALLEST, LARGEST - 1, -1):
        for i in tl.static_range(rank + 1):
            if i < len(a) and rank - i < len(a):
                if SWAPPED:
                    sums = _dot(a[rank - i], b[i], sums)
                else:
                    sums = _dot(a[i], b[rank - i], sums)
    return sums
