"""Division by a number that the host knows.

A GPU has no instruction for it, and the few that find a tile would take half a microsecond. So the
host sends the reciprocal with the divisor, in one number of 64 bits.
"""

import triton
import triton.language as tl


def with_reciprocal(divisor: int) -> int:
    return (2**32 - 1) // max(divisor, 1) << 32 | divisor


@triton.jit
def plain(divisor: tl.tensor) -> tl.tensor:
    return tl.cast(divisor, tl.int32)


@triton.jit
def divide(count: tl.tensor, divisor: tl.tensor) -> tl.tuple:
    """Quotient and remainder. The divisor may come with its reciprocal, or as an int32."""
    if divisor.dtype == tl.uint64:
        rough = tl.umulhi(tl.cast(count, tl.uint32), (divisor >> 32).to(tl.uint32)).to(tl.int32)
        quotient = rough + (count - rough * plain(divisor) >= plain(divisor))  # 1 short at most
    else:
        quotient = count // tl.maximum(divisor, 1)
    return quotient, count - quotient * plain(divisor)
