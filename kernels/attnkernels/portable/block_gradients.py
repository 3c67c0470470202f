"""P and dS of one block, from its two products. `row_statistics.py` has the formulas."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from attnkernels.common.band import Band, column_blocks, visible
from attnkernels.common.mask_lists import hide_partial, list_of
from attnkernels.common.pairs import (
    Scoring,
    add_d_bias,
    add_terms,
    mark_dropped,
    terms_of,
    through_dropout,
)
from attnkernels.common.products import refined
from attnkernels.common.rough_rows import SEARCHES, has_rough_rows, snapped
from attnkernels.common.row_statistics import ANCHOR, DELTA, SHIFT, WEIGHT, plane
from attnkernels.common.scores import score_factor, through_cap, to_fine_scores
from attnkernels.common.work import Work


class Tile(NamedTuple):
    """Some rows, for one head of queries."""

    band: Any
    rows: Any
    begin: Any
    clear_begin: Any
    clear_end: Any
    end: Any
    listed: Any
    terms: Any
    is_rough: Any


@triton.jit
def new_tile(
    band: Band,
    scoring: Scoring,
    statistics: tl.tensor,
    batch: tl.tensor,
    head: tl.tensor,
    first: tl.tensor,
    C: tl.constexpr,
) -> Tile:
    """`batch` and `head` are the queries'."""
    rows, last = first + tl.arange(0, C.block_m), tl.minimum(first + C.block_m, band.rows) - 1
    begin, clear_begin, clear_end, end = column_blocks(band, first, last, C.block_n)
    is_rough = False if C.from_scores else has_rough_rows(statistics, tl.arange(0, SEARCHES))
    factor = score_factor(scoring.scale, scoring.cap, C.scale_first)
    terms = terms_of(scoring.pairs, batch, head, rows, band, factor, C.keys_resident)
    listed = list_of(scoring.pairs, batch, head, first)
    return Tile(band, rows, begin, clear_begin, clear_end, end, listed, terms, is_rough)


@triton.jit
def load_statistics(
    own: tl.tensor, work: Work, head: tl.tensor, queries: tl.tensor, C: tl.constexpr
) -> tl.tuple:
    """`own` has each query's pointer, shaped to broadcast along the keys."""
    found = ()
    for index in tl.static_range(4 if C.from_scores else 2):
        found += (tl.load(own + plane(work, head, queries, index)),)
    return found


@triton.jit
def block_weights(
    products: tl.tuple,
    by_query: tl.tuple,
    tile: Tile,
    scoring: Scoring,
    block: tl.tuple,
    C: tl.constexpr,
) -> tl.tuple:
    """P, marked by dropout, and the scores before any terms. `block` is an index and a slot."""
    scale, cap, pairs = scoring.scale, scoring.cap, scoring.pairs
    first, offsets = block[0] * C.block_n, tl.arange(0, C.block_n)
    factor = score_factor(scale, cap, C.scale_first)
    capped, lacking = to_fine_scores(products[0], products[1], scale, cap, C.scale_first, C)
    scores = add_terms(capped, pairs, tile.terms, first, offsets)
    if C.from_scores:
        p = refined(tl.exp2((scores - by_query[SHIFT]) * factor), lacking, C.fine)
        p *= by_query[WEIGHT]
    else:
        exponents = scores * factor - by_query[SHIFT]
        if tile.is_rough:
            exponents = snapped(exponents, by_query[SHIFT])
        p = tl.exp2(exponents)
    p = hide_partial(p, pairs, block[1], tile.rows, first, 0.0)
    if block[0] < tile.clear_begin or block[0] >= tile.clear_end:
        p = tl.where(visible(tile.band, tile.rows, first, offsets), p, 0.0)
    return mark_dropped(p, pairs, tile.terms, first, offsets, C.keys_resident), capped


@triton.jit
def block_d_scores(
    weighed: tl.tuple,
    d_p: tl.tensor,
    by_query: tl.tuple,
    tile: Tile,
    scoring: Scoring,
    block: tl.tuple,
    C: tl.constexpr,
) -> tl.tensor:
    """`weighed` is what `block_weights` gave. Also adds to the bias's gradient."""
    p, d_p = through_dropout(weighed[0], d_p, scoring.pairs)
    if C.from_scores:
        d_p -= by_query[ANCHOR]
    d_s = p * (d_p - by_query[DELTA])
    if scoring.d_bias is not None:
        columns = block[0] * C.block_n + tl.arange(0, C.block_n)
        add_d_bias(scoring.d_bias, d_s, tile.terms, tile.band, columns)
    return through_cap(d_s, weighed[1], scoring.cap)
