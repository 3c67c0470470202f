"""Fills a ring with a block of K or V, be it dense, packed or in pages."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from attnkernels.common.band import clip
from attnkernels.compat import reinterpret, tma_load
from attnkernels.hopper.fragments import Descriptor
from attnkernels.hopper.ring import END, Ring, Sequence, as_block, claim, fill

SMALLEST_PAGE = 16  # each page takes its own copies, and smaller ones take too many


class Cache(NamedTuple):
    page_table: Any
    pages: Any  # how many it has
    earliest: Any  # the first key that the request sees. Pages before its page may have been freed


@gluon.jit
def fill_keys(
    ring: Ring,
    count: gl.tensor,
    descriptors: gl.tuple,
    sequence: Sequence,
    cache: Cache,
    first: gl.tensor,
    C: gl.constexpr,
    MORE_BYTES: gl.constexpr = 0,
    PIECE: gl.constexpr = 0,
) -> None:
    if C.page_size is None:
        fill(ring, count, descriptors, sequence, first, C.packed, MORE_BYTES, PIECE)
    else:
        starts = _find_pages(cache.page_table, cache.pages, sequence, first, C)
        index = claim(ring, count)
        for page in gl.static_range(len(starts)):
            within = first % C.page_size if C.page_size > C.block_n else 0
            used = clip(sequence.length - (first - within + page * C.page_size), C.page_size)
            if C.windowed and C.page_size < C.block_n:  # slots that are not used read as zeros
                used = gl.where(first + (page + 1) * C.page_size > cache.earliest, used, 0)
            for part in gl.static_range(len(descriptors)):
                where = (END, starts[page] + used, sequence.head, END - used + within)
                _copy_page(ring, index, descriptors, where, page, part, PIECE)


@gluon.jit
def fill_transposed(
    ring: Ring, count: gl.tensor, v: Descriptor, sequence: Sequence, first: gl.tensor
) -> None:
    index = claim(ring, count)
    block = as_block(ring.slots[0].index(index), v)
    tma_load(v, [sequence.batch, sequence.head, 0, first], ring.full.index(index), block)


@gluon.jit
def _find_pages(
    page_table: gl.tuple, pages: gl.tensor, sequence: Sequence, first: gl.tensor, C: gl.constexpr
) -> gl.tuple:
    """The first slot of each page of a block, in a cache of this many pages."""
    own, starts = page_table[0] + sequence.batch.to(gl.int64) * page_table[1], ()
    for key in gl.static_range(0, C.block_n, C.page_size):
        entry = own + (first + key) // C.page_size * page_table[2]
        page = gl.load(entry, first + key < sequence.length, 0)
        starts += (clip(page, pages - 1) * C.slots_a_page,)
    return starts


@gluon.jit
def _copy_page(
    ring: Ring,
    index: gl.tensor,
    descriptors: gl.tuple,
    where: gl.tuple,
    PAGE: gl.constexpr,
    PART: gl.constexpr,
    PIECE: gl.constexpr,
) -> None:
    """In shared memory a matrix is strips of 128 bytes, each with all the rows."""
    descriptor, matrix = descriptors[PART], ring.slots[PART].index(index)
    rows: gl.constexpr = descriptor.block_shape[3]
    width: gl.constexpr = descriptor.block_shape[4]
    pages: gl.constexpr = matrix.shape[0] // rows
    strips: gl.constexpr = matrix.shape[1] // width
    blocks = reinterpret(matrix, [strips * pages, 1, 1, 1, rows, width], descriptor.layout)
    for strip in gl.static_range(strips):
        column = (PIECE + PART) * ring.slots[0].shape[2] + strip * width
        block = blocks.index(strip * pages + PAGE)
        tma_load(descriptor, where + (column,), ring.full.index(index), block)
