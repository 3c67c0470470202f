"""What a tile of the forward kernel takes of a multiprocessor."""

from typing import NamedTuple

from attnkernels.hardware import Hardware
from attnkernels.hopper.fragments import parts_of
from attnkernels.problem import Problem
from attnkernels.tiles import WIDE, Tiles, has_few_rows

SHARED_BYTES, BARRIER_BYTES = 227 * 1024, 1024
REGISTERS_WHEN_SHARING = 176  # of a thread's 200
WIDEST_WHEN_SHARING = 128  # a product must fit in the registers that a launch starts with


class Footprint(NamedTuple):
    registers: int  # a thread's share of the accumulator, the scores, and the rounded weights
    q_bytes: int
    kv_bytes: int


def footprint(problem: Problem, tiles: Tiles) -> Footprint:
    size = problem.dtype.itemsize
    dims = problem.head_dim, problem.value_dim
    dim, value_dim = (sum(parts_of(each, problem.dtype)) for each in dims)
    row_bytes = 4 * value_dim + (4 + size) * tiles.block_n
    key_bytes = (dim + value_dim) * size + problem.tiles_bias * tiles.block_m
    return Footprint(
        registers=tiles.block_m * row_bytes // (4 * 32 * tiles.num_warps),
        q_bytes=tiles.block_m * dim * size,
        kv_bytes=tiles.num_stages * tiles.block_n * key_bytes,
    )


def most_stages(problem: Problem, tiles: Tiles) -> int:
    _, q_bytes, stage_bytes = footprint(problem, tiles._replace(num_stages=1))
    return (SHARED_BYTES - BARRIER_BYTES - q_bytes) // stage_bytes


def pieces_of(problem: Problem, tiles: Tiles) -> int:
    """With no room for two blocks of K, a piece of the next is loaded as each one is done with."""
    is_widest = parts_of(problem.head_dim, problem.dtype) == (2 * WIDE, 0)
    return 4 if is_widest and tiles.num_stages == 1 else 1


def blocks_at_once(problem: Problem, hardware: Hardware, tiles: Tiles) -> int:
    """Two small thread blocks hide each other's waits, and start sooner than one large one."""
    registers, q_bytes, kv_bytes = footprint(problem, tiles)
    fit = q_bytes + kv_bytes + BARRIER_BYTES <= hardware.shared_bytes // 2
    fit &= tiles.num_warps == 4 and registers <= REGISTERS_WHEN_SHARING
    fit &= max(problem.value_dim, tiles.block_n) <= WIDEST_WHEN_SHARING
    # A packed batch of decoding steps waits for DRAM, and ran up to 12% slower with two.
    return 2 if fit and not (problem.packed and has_few_rows(problem)) else 1
