"""What a call may say of each pair of a query and a key: a mask, a bias, and whether it is dropped.

Like the band, these speak of resident rows and streamed columns, whichever of them are the keys.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from attnkernels.common.band import UNBOUNDED, Band, split_columns
from attnkernels.common.softmax import LN_2, reciprocal
from attnkernels.operands import Operand, broadcast, pointer
from attnkernels.problem import Extras

# Odd, and far from any simple ratio, so that near pairs have far counters.
QUERY_STEP, KEY_STEP = tl.constexpr(0x9E3779B1), tl.constexpr(0x85EBCA77)


class Pairs(NamedTuple):
    """A kernel's arguments. Each is None if the call does without it."""

    bias: Any
    alibi: Any
    seed: Any
    mask_bits: Any
    mask_lists: Any
    dropout: Any


class Scoring(NamedTuple):
    """How a call makes scores of products. A kernel that has no use for one gives None."""

    scale: Any
    cap: Any
    pairs: Any
    bias_tiles: Any  # on Hopper
    d_bias: Any


class Terms(NamedTuple):
    """What some rows need to change their scores and weights. Each is empty if it is not used."""

    bias: Any
    alibi: Any
    dice: Any


def pair_operands(keys_resident: bool = False) -> tuple[Operand, ...]:
    """The first is also that of the bias's gradient."""

    def bias(tensor: Tensor, base: Any) -> tuple[Any, ...]:
        """With its bounds. It has none for the columns if they are all alike."""
        tensor = tensor.mT if keys_resident else tensor
        operand, (rows, columns) = broadcast(tensor, base), tensor.shape[2:]
        return *operand, rows if operand[3] else UNBOUNDED, *[columns] * bool(operand[4])

    def lists(tensor: Tensor, base: Any) -> tuple[Any, ...]:
        width = tensor.shape[4]  # and whether it is more than one block's: Triton compiles for a 1
        return *broadcast(tensor, base)[:4], width, int(width > 2)

    return bias, broadcast, pointer, pointer, lists


def pair_tensors(extras: Extras, keys_resident: bool = False) -> tuple[Tensor | None, ...]:
    lists = extras.mask_by_key if keys_resident else extras.mask_by_query
    return *extras[4:8], lists


@triton.jit
def step(index: tl.tensor, stride: tl.tensor) -> tl.tensor:
    return tl.cast(index, tl.int64) * stride


@triton.jit
def terms_of(
    pairs: Pairs,
    batch: tl.tensor,
    heads: tl.tensor,
    rows: tl.tensor,
    band: Band,
    factor: tl.tensor,
    KEYS_RESIDENT: tl.constexpr = False,
) -> Terms:
    """`batch` and `heads` are the queries'."""
    heads += 0 * rows
    to_scores = 1 / (LN_2 * factor)
    bias, alibi, dice = (), (), ()
    if pairs.bias is not None:
        bias = (batch, heads, rows, to_scores)
    if pairs.alibi is not None:
        slopes = pairs.alibi[0] + step(heads, pairs.alibi[len(pairs.alibi) - 1])
        if len(pairs.alibi) == 3:
            slopes += step(batch, pairs.alibi[1])
        alibi = (tl.load(slopes).to(tl.float32) * -to_scores, rows + band.columns - band.rows)
    if pairs.seed is not None:
        start, key = _head_keys(tl.load(pairs.seed), batch, heads)
        row_step: tl.constexpr = KEY_STEP if KEYS_RESIDENT else QUERY_STEP
        limit = tl.minimum(tl.cast(pairs.dropout * 2.0**32, tl.int64), 2**32 - 1)
        dice = (start + rows.to(tl.uint32) * row_step, key, limit.to(tl.uint32))
    return Terms(bias, alibi, dice)


@triton.jit
def add_terms(
    scores: tl.tensor,
    pairs: Pairs,
    terms: Terms,
    first: tl.tensor,
    offsets: tl.tensor,
    bias: tl.tensor = None,  # this block of it, if TMA has brought it
) -> tl.tensor:
    if pairs.bias is not None:
        if bias is None:
            places, inside = _locate(pairs.bias, terms, first + offsets)
            bias = tl.load(places, inside, 0)
        scores = tl.fma(bias.to(tl.float32), terms.bias[3], scores)
    if pairs.alibi is not None:
        slopes, diagonals = terms.alibi
        constant, own = split_columns(first, offsets)
        distances = (diagonals[:, None] - own).to(tl.float32) - constant.to(tl.float32)
        scores = tl.fma(tl.abs(distances), slopes[:, None], scores)
    return scores


@triton.jit
def add_d_bias(
    d_bias: tl.tuple, d_scores: tl.tensor, terms: Terms, band: Band, columns: tl.tensor
) -> None:
    places, inside = _locate(d_bias, terms, columns)
    if len(d_bias) == 6:
        d_scores = tl.sum(d_scores, 1)[:, None]
    inside &= (terms.bias[2] < band.rows)[:, None]
    tl.atomic_add(places, d_scores, inside & (d_scores != 0), sem="relaxed")


@triton.jit
def kept(
    terms: Terms, first: tl.tensor, offsets: tl.tensor, KEYS_RESIDENT: tl.constexpr = False
) -> tl.tensor:
    """By dropout. Each pair's counter is hashed on its own, so every kernel finds the same."""
    counters, keys, limit = terms.dice
    column_step: tl.constexpr = QUERY_STEP if KEYS_RESIDENT else KEY_STEP
    constant, own = split_columns(first, offsets)
    counters = counters[:, None] + own.to(tl.uint32) * column_step
    counters += constant.to(tl.uint32) * column_step
    product = counters.to(tl.uint64) * (counters ^ keys[:, None]).to(tl.uint64)
    return ((product >> 32).to(tl.uint32) ^ product.to(tl.uint32)) > limit


@triton.jit
def mark_dropped(
    p: tl.tensor,
    pairs: Pairs,
    terms: Terms,
    first: tl.tensor,
    offsets: tl.tensor,
    KEYS_RESIDENT: tl.constexpr,
) -> tl.tensor:
    """For the next two. Dropped weights become negative, as a sign takes no register."""
    if pairs.seed is not None:
        p = tl.where(kept(terms, first, offsets, KEYS_RESIDENT), p, -p)
    return p


@triton.jit
def kept_weights(marked: tl.tensor, pairs: Pairs) -> tl.tensor:
    return marked if pairs.seed is None else tl.maximum(marked, 0.0)


@triton.jit
def through_dropout(marked: tl.tensor, d_p: tl.tensor, pairs: Pairs) -> tl.tuple:
    """P, and its gradient, before dropout."""
    if pairs.seed is not None:
        marked, d_p = tl.abs(marked), tl.where(marked > 0, d_p * keep_scale(pairs), 0.0)
    return marked, d_p


@triton.jit
def keep_scale(pairs: Pairs) -> tl.tensor:
    """What makes up for the weights that are dropped."""
    return 1.0 if pairs.seed is None else reciprocal(1 - tl.cast(pairs.dropout, tl.float32))


@triton.jit
def _locate(bias: tl.tuple, terms: Terms, columns: tl.tensor) -> tl.tuple:
    """Its own sizes are the bounds: Triton loads several at once if it knows them to be even."""
    batch, heads, rows, _ = terms.bias
    starts = bias[0] + step(batch, bias[1]) + step(heads, bias[2]) + step(rows, bias[3])
    places, inside = starts[:, None], (rows < bias[5])[:, None]
    if len(bias) > 6:
        places += step(columns, bias[4])[None, :]
        inside &= (columns < bias[6])[None, :]
    return places, inside


@triton.jit
def _head_keys(seed: tl.tensor, batch: tl.tensor, heads: tl.tensor) -> tl.tuple:
    """Two numbers of 32 bits, by SplitMix64."""
    index = (tl.cast(batch, tl.uint64) << 32) + heads.to(tl.uint64)
    mixed = seed.to(tl.uint64) + index * 0x9E3779B97F4A7C15
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
    mixed ^= mixed >> 31
    return mixed.to(tl.uint32), (mixed >> 32).to(tl.uint32)
