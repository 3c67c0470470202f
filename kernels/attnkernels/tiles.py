"""The sizes of tiles: the caller's choices, and the portable kernels' defaults."""

from dataclasses import replace
from typing import Literal, NamedTuple

from attnkernels.hardware import Hardware
from attnkernels.problem import Problem, power_of_two

Path = Literal["hopper", "portable"]

FEW_QUERIES = 32  # as in decoding
LONG_PREFILL = 4096
WIDE = 256  # the most columns of one product


class Tiles(NamedTuple):
    block_m: int  # resident rows
    block_n: int  # streamed columns
    num_warps: int
    num_stages: int


SQUARE, LATENT = Tiles(128, 128, 8, 3), Tiles(64, 64, 4, 2)


class Knobs(NamedTuple):
    block_m: int | None = None
    block_n: int | None = None
    num_warps: int | None = None
    num_stages: int | None = None

    def check(self) -> None:
        allowed = {
            "block_m": (16, 32, 64, 128, 192, 256),
            "block_n": (16, 32, 64, 128, 256),
            "num_warps": (1, 2, 4, 8, 12, 16),
            "num_stages": (1, 2, 3, 4, 5, 6, 7, 8),
        }
        for (name, values), value in zip(allowed.items(), self, strict=True):
            if value is not None and (isinstance(value, bool | float) or value not in values):
                raise ValueError(f"{name} must be one of {values}, not {value!r}")


def with_knobs(default: Tiles, knobs: Knobs, problem: Problem, hardware: Hardware) -> Tiles:
    block_m = knobs.block_m or default.block_m
    block_n = knobs.block_n or default.block_n
    fitting_warps = 4 if block_m <= 64 else 12 if block_m == 192 else 8
    num_warps = knobs.num_warps or (
        default.num_warps if block_m == default.block_m else fitting_warps
    )
    if not any(knobs):
        return default
    row_bytes = problem.row_bytes
    stages_that_fit = (hardware.shared_bytes - block_m * row_bytes) // (2 * block_n * row_bytes)
    num_stages = knobs.num_stages or max(min(default.num_stages, stages_that_fit), 1)
    return Tiles(block_m, block_n, num_warps, num_stages)


def rows_a_key_head(problem: Problem) -> int:
    return power_of_two(problem.group) * problem.q_len


def has_few_rows(problem: Problem) -> bool:
    """Whether one warp group holds all the rows of a key head, as in decoding."""
    return rows_a_key_head(problem) <= 64


def decodes_faster_portably(problem: Problem) -> bool:
    """A few rows need no warp group, and the portable kernel starts sooner.

    With a wide V it also reads K once, where Hopper's reads it twice.
    """
    most_rows = 64 if problem.padded_dim <= 128 else 16
    is_few = problem.q_len <= FEW_QUERIES and rows_a_key_head(problem) <= most_rows
    is_free = (not problem.packed or problem.value_dim > WIDE) and not problem.batch_invariant
    return is_few and is_free and not problem.is_mla


def mixes_layouts(hardware: Hardware, block_m: int, *widths: int) -> bool:
    """Whether a warp group would read operands with different swizzles, which end at 64 columns.

    If they take turns in one buffer, ptxas 12.8 loses its address.
    """
    swizzles = {min(max(power_of_two(width), 16), 64) for width in widths}
    return hardware.is_hopper and block_m >= 64 and len(swizzles) > 1


def portable_tiles(problem: Problem, hardware: Hardware) -> Tiles:
    is_tight = (problem.masked or problem.biased) and not hardware.is_hopper
    return _fitted(_forward_tiles(problem, hardware), problem, hardware, is_tight)


def backward_tiles(problem: Problem, hardware: Hardware, *, keys_resident: bool) -> Tiles:
    """For the portable kernels. They hold four tiles and two sums, so these are smaller."""
    tiles = _backward_tiles(problem, hardware, keys_resident)
    return _fitted(tiles, problem, hardware, is_tight=problem.biased)


def _fitted(tiles: Tiles, problem: Problem, hardware: Hardware, is_tight: bool) -> Tiles:
    """Where shared memory is tight, a mask or a bias takes the room of the third stage."""
    if mixes_layouts(hardware, tiles.block_m, problem.head_dim, problem.value_dim):
        return Tiles(32, 32, 4, min(tiles.num_stages, 2))
    return tiles._replace(num_stages=min(tiles.num_stages, 2)) if is_tight else tiles


def _has_room_for_fp32(dim: int, hardware: Hardware) -> bool:
    """Beyond the smallest tiles. In tensor memory, triton 3.6 gives each product its own sum."""
    return dim <= (WIDE if hardware.is_hopper else 64) and not hardware.has_tensor_memory


def _forward_tiles(problem: Problem, hardware: Hardware) -> Tiles:
    if problem.batch_invariant:  # the order of a row's sums follows the whole tile's shape
        problem = replace(problem, q_len=LONG_PREFILL)
    dim, rows = problem.padded_dim, rows_a_key_head(problem)
    if problem.dtype.itemsize == 4:  # each operand is held in three or four parts
        if rows <= 16 or not _has_room_for_fp32(dim, hardware):
            return Tiles(16, 32 if dim <= 128 else 16, 4 if dim <= WIDE else 8, 1)
        if dim == 128 and rows > 64:
            return Tiles(128, 64, 8, 1)
        return Tiles(64, 64, 4, 1) if dim <= 128 else Tiles(32, 32, 4, 1)
    if dim > WIDE:
        roomy = hardware.shared_bytes > 200 * 1024
        if rows <= 32 or not roomy or hardware.has_tensor_memory:
            return Tiles(16, 32, 4, 3 if roomy else 1)
        holds_only_keys = problem.is_mla and problem.latent and not problem.biased
        return Tiles(64, 64 if holds_only_keys and not problem.batch_invariant else 32, 8, 2)
    if rows <= 16 and problem.kv_dtype.itemsize == 1 and dim <= 128:
        return Tiles(16, 64, 2, 3)
    if problem.q_len <= FEW_QUERIES:
        keys = 128 if dim <= 64 and hardware.is_hopper else 64 if dim <= 128 else 32
        # With three stages, three programs share a multiprocessor. A thin second wave of them
        # would leave DRAM idle, and with four stages it is two full ones.
        each = problem.batch * problem.kv_heads / hardware.multiprocessors
        is_thin = hardware.is_hopper and dim == 128 and rows <= 16 and 3 < each <= 4
        return Tiles(16 if rows <= 16 else 64 if dim <= 128 else 32, keys, 4, 4 if is_thin else 3)
    if hardware.is_hopper:
        # Small enough that several programs share a multiprocessor, and hide each other's waits.
        if dim <= 64:
            return Tiles(64, 128, 4, 2)
        return Tiles(64, 64, 4, 3) if dim <= 128 else Tiles(128, 64, 8, 2)
    return Tiles(128, 64, 8, 3) if dim <= 128 else Tiles(64, 32, 4, 2)


def _backward_tiles(problem: Problem, hardware: Hardware, keys_resident: bool) -> Tiles:
    dim = problem.padded_dim
    if problem.dtype.itemsize == 4:
        if not _has_room_for_fp32(dim, hardware):
            return Tiles(16, 16, 4, 1)
        if not hardware.is_hopper:
            return Tiles(64, 32, 4, 1)
        return Tiles(64, 64, 4, 1) if dim <= 128 else Tiles(16, 32, 8, 1)
    if dim > WIDE:
        is_roomy = hardware.is_hopper and not problem.needs_exact_statistics
        return Tiles(32, 32, 8, 2) if is_roomy else Tiles(16, 16, 8, 1)
    if problem.needs_exact_statistics:  # both launches must round a product alike
        return Tiles(32, 32, 4 if dim <= 64 else 8, 1)
    if not hardware.is_hopper:
        return Tiles(64, 32, 4, 2) if dim <= 128 else Tiles(32, 32, 8, 1)
    if dim <= 128:
        return Tiles(64, 64, 4, 3) if dim <= 64 else Tiles(128, 64, 8, 3)
    return Tiles(64, 64, 8, 2) if keys_resident else Tiles(128, 32, 8, 3)
