"""Which tiles a persistent block works through.

Under a causal mask a tile's cost grows with its position. Blocks then take tiles in pairs, one
from each end of a head, which all cost the same.
"""

import triton
import triton.language as tl

from attnkernels.hardware import Hardware
from attnkernels.problem import Problem, cdiv


@triton.jit
def count_steps(tiles: tl.tensor, PAIRED: tl.constexpr) -> tl.tensor:
    if PAIRED:
        firsts = tl.cdiv((tiles + 1) // 2 - tl.program_id(0), tl.num_programs(0))
        steps = firsts + tl.cdiv(tiles // 2 - tl.program_id(0), tl.num_programs(0))
    else:
        steps = tl.cdiv(tiles - tl.program_id(0), tl.num_programs(0))
    return steps


@triton.jit
def locate_tile(
    step: tl.tensor, heads: tl.tensor, rows: tl.tensor, BLOCK_M: tl.constexpr, PAIRED: tl.constexpr
) -> tl.tuple:
    """The batch, head and first row of this block's tile at `step`."""
    tiles = tl.cdiv(rows, BLOCK_M)
    if PAIRED:
        index = 2 * (tl.program_id(0) + step // 2 * tl.num_programs(0)) + step % 2
        turn = index % tiles
        # An odd count leaves each head its middle tile. Every other head runs backwards, so that
        # two of those make a pair.
        turn += (index // tiles & tiles & 1) * (tiles - 1 - 2 * turn)
        tile = turn // 2 + (1 - turn % 2) * (tiles - 1 - turn)
    else:
        index = tl.program_id(0) + step * tl.num_programs(0)
        tile = index % tiles
    return index // tiles // heads, index // tiles % heads, tile * BLOCK_M


def is_paired(problem: Problem, hardware: Hardware, tiles: int) -> bool:
    return problem.causal and not problem.packed and tiles > hardware.multiprocessors


def count_programs(hardware: Hardware, tiles: int, paired: bool) -> int:
    return min(cdiv(tiles, 2) if paired else tiles, hardware.multiprocessors)
