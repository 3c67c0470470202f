"""The one hook on the scores: what lies between the products Q·Kᵀ and the softmax."""

import triton
import triton.language as tl

MANTISSA, EXPONENT, ONE = map(tl.constexpr, (0x7FFFFF, 0x7F800000, 0x3F800000))  # as bits of fp32


@triton.jit
def to_scores(
    products: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    SCALE_FIRST: tl.constexpr = False,
    ROUGH: tl.constexpr = False,
) -> tl.tensor:
    """Times `score_factor`, these are the exponents. The scale and the cap are in base 2.

    A scale above 0 can wait, and then costs nothing. Any other needs SCALE_FIRST, or a score that
    was masked to -inf would not stay there. Only its sign and its power of two then come first, as
    they round nothing.
    """
    if cap is not None:
        scores = _tanh(products * (scale / cap), ROUGH)
    elif SCALE_FIRST:
        scores = products * with_bits(scale, ~MANTISSA, 0)
    else:
        scores = products
    return scores


@triton.jit
def to_fine_scores(
    products: tl.tensor,
    left_out: tl.tensor,
    scale: tl.tensor,
    cap: tl.tensor,
    SCALE_FIRST: tl.constexpr,
    C: tl.constexpr,
) -> tl.tuple:
    """With `C.fine`, what rounding left out of the products becomes what the exponents lack."""
    if C.fine and cap is not None:
        wide = to_scores(products.to(tl.float64) + left_out, scale, cap)
        scores = wide.to(tl.float32)
        lacking = (wide - scores).to(tl.float32) * cap
    else:
        scores = to_scores(products, scale, cap, SCALE_FIRST, C.rough_tanh)
        lacking = left_out * scale
    return scores, lacking


@triton.jit
def score_factor(scale: tl.tensor, cap: tl.tensor, SCALE_FIRST: tl.constexpr = False) -> tl.tensor:
    if cap is not None:
        factor = cap
    elif SCALE_FIRST:
        factor = with_bits(scale, MANTISSA, ONE)
    else:
        factor = scale
    return factor


@triton.jit
def through_cap(d_scores: tl.tensor, scores: tl.tensor, cap: tl.tensor) -> tl.tensor:
    """The gradient before the cap, from that after it."""
    if cap is not None:
        d_scores *= 1 - scores * scores
    return d_scores


@triton.jit
def load_scale(scale: tl.tensor) -> tl.tensor:
    """That of an FP8 tensor, if it has one."""
    return 1.0 if scale is None else tl.load(scale)


@triton.jit
def with_bits(x: tl.tensor, KEPT: tl.constexpr, SET: tl.constexpr) -> tl.tensor:
    bits = tl.cast(x, tl.float32).to(tl.int32, bitcast=True)
    return (bits & KEPT | SET).to(tl.float32, bitcast=True)


@triton.jit
def _tanh(x: tl.tensor, ROUGH: tl.constexpr) -> tl.tensor:
    if ROUGH:  # one instruction, good to 11 bits
        y = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    else:
        y = 1 - 2 / (tl.exp(2 * x.to(tl.float64)) + 1)
        y = y.to(x.dtype)
    return y
