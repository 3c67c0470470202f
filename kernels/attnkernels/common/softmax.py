"""The online softmax, in base 2, as both paths use it.

For each row, `m` is the largest scaled score so far and `l` the sum of 2^(score - m).
"""

import triton
import triton.language as tl

# Finite, so that a row that has seen no key computes 2^(-inf - m) = 0 and not NaN.
NO_MAXIMUM = tl.constexpr(-1e38)
# With bf16 weights `m` may be frozen: any shift gives the same softmax until something overflows.
# A sum below this shows that nothing did, and leaves 2^48 for the values of V.
LARGEST_SUM = tl.constexpr(2.0**80)
LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def weigh(
    scores: tl.tensor, m: tl.tensor, scale: tl.tensor, NEGATIVE_SCALE: tl.constexpr
) -> tl.tuple:
    """A block's weights, the new maximum, and the factor that carries earlier sums over to it."""
    if NEGATIVE_SCALE:
        m_new = tl.maximum(m, tl.min(scores, 1) * scale)
    else:
        m_new = tl.maximum(m, tl.max(scores, 1) * scale)
    return tl.exp2(scores * scale - m_new[:, None]), m_new, tl.exp2(m - m_new)


@triton.jit
def weigh_masked(scores: tl.tensor, m: tl.tensor, scale: tl.tensor, seen: tl.tensor) -> tl.tuple:
    # Scaled first: with a scale of zero or less, -inf would not stay -inf.
    return weigh(tl.where(seen, scores * scale, -float("inf")), m, 1.0, False)


@triton.jit
def reciprocal(l: tl.tensor) -> tl.tensor:
    """A row that saw no key gives 0."""
    return 1.0 / tl.where(l == 0, 1.0, l)


@triton.jit
def log_sum_exp(m: tl.tensor, l: tl.tensor) -> tl.tensor:
    """The natural logarithm; -inf for a row that saw no key."""
    return tl.where(l == 0, -float("inf"), (m + tl.log2(tl.where(l == 0, 1.0, l))) * LN_2)
