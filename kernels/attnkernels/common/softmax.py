"""The online softmax, in base 2, as both paths use it.

For each row, `m` is the shift, which follows the largest exponent so far, and `l` the sum of
2^(exponent - m). An exponent is a score times a factor above 0. While keys stream past, a `shift`
is m and the score that it came from.
"""

import triton
import triton.language as tl

# Finite, so that a row that has seen no key computes 2^(-inf - m) = 0 and not NaN.
NO_MAXIMUM = tl.constexpr(-1e38)
COARSE = tl.constexpr(2.0**24)  # from here on, fp32's step is more than 1
LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def _power_of_two(factor: tl.tensor) -> tl.tensor:
    """Rounded up."""
    bits = tl.cast(factor, tl.float32).to(tl.int32, bitcast=True)
    return ((bits + 0x7FFFFF) & 0x7F800000).to(tl.float32, bitcast=True)


@triton.jit
def _exact_factor(exponent: tl.tensor, factor: tl.tensor) -> tl.tensor:
    """The factor for a row with this largest exponent: beyond COARSE, the next power of two.

    There the shift's rounding would be an exponent of its own, large enough to overflow. A power
    of two does not round. Any two scores then lie a whole step apart, so it adds no larger error
    than their own rounding did.
    """
    return tl.where(tl.abs(exponent) < COARSE, factor, _power_of_two(factor))


@triton.jit
def first_shift(zeros: tl.tensor) -> tl.tuple:
    return zeros + NO_MAXIMUM, zeros - float("inf")


@triton.jit
def shift_for(top: tl.tensor, factor: tl.tensor) -> tl.tuple:
    return tl.maximum(top * _exact_factor(top * factor, factor), NO_MAXIMUM), top


@triton.jit
def raise_shift(scores: tl.tensor, shift: tl.tuple, factor: tl.tensor) -> tl.tuple:
    """The shift after these scores, and what carries earlier sums over to it."""
    raised = shift_for(tl.maximum(shift[1], tl.max(scores, 1)), factor)
    return raised, tl.exp2(shift[0] - raised[0])


@triton.jit
def weigh(scores: tl.tensor, shift: tl.tuple, factor: tl.tensor) -> tl.tensor:
    """The largest exponent gets the weight 1, but for m's rounding."""
    m = shift[0]
    return tl.exp2(tl.fma(scores, _exact_factor(m, factor)[:, None], (0 - m)[:, None]))


@triton.jit
def finish_rows(
    shift: tl.tuple, l: tl.tensor, factor: tl.tensor, dtype: tl.constexpr, BOOST: tl.constexpr = 0.0
) -> tl.tuple:
    """m, as what was taken from the true exponents, and l, for weights that were rounded to dtype.

    With scores in the thousands, as some trained models have, m's rounding moves the largest weight
    off its power of two. It is then rounded in P·V, and so it must be in l.
    """
    m, top = shift
    largest = tl.exp2(tl.fma(top, _exact_factor(m, factor), BOOST - m))
    l += largest.to(dtype).to(tl.float32) - largest
    return tl.where(tl.abs(m) < COARSE, m, m * (factor / _power_of_two(factor))) - BOOST, l


@triton.jit
def load_sinks(sinks: tl.tuple, heads: tl.tensor, valid: tl.tensor) -> tl.tensor:
    """As exponents."""
    logits = tl.load(sinks[0] + tl.where(valid, heads, 0) * sinks[1], valid, -float("inf"))
    return logits.to(tl.float32) * (1 / LN_2)


@triton.jit
def add_sink(m: tl.tensor, l: tl.tensor, sink: tl.tensor, split: tl.tensor = 0) -> tl.tuple:
    """One more key of the first split, with no value. Gives m, l, and what carries acc over."""
    sink = tl.where(split == 0, sink, -float("inf"))
    m_new = tl.maximum(m, sink)
    carry = tl.exp2(m - m_new)
    return m_new, l * carry + tl.exp2(sink - m_new), carry


@triton.jit
def reciprocal(l: tl.tensor) -> tl.tensor:
    """A row that saw no key gives 0."""
    return 1.0 / tl.where(l == 0, 1.0, l)


@triton.jit
def log_sum_exp(m: tl.tensor, l: tl.tensor) -> tl.tensor:
    """The natural logarithm; -inf for a row that saw no key."""
    return tl.where(l == 0, -float("inf"), (m + tl.log2(tl.where(l == 0, 1.0, l))) * LN_2)
