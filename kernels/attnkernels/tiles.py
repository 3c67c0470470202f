"""How work is cut into tiles: the caller's choices, and the defaults for the rest."""

from typing import Literal, NamedTuple

from triton import cdiv

from attnkernels.hardware import Hardware
from attnkernels.problem import Problem

Kernel = Literal["hopper", "portable", "decode"]

# With fewer keys than this for each multiprocessor, latency outweighs bandwidth, and many small
# programs do better than one deep pipeline.
SHORT_DECODE_KEYS = 1024


class Tiles(NamedTuple):
    block_m: int  # resident rows
    block_n: int  # streamed columns
    num_warps: int
    num_stages: int


# For Hopper at d=64. They have one area, and about one speed. But if the keys end within a block,
# square tiles slow down by more than their padding, and tall ones do not.
SQUARE, TALL = Tiles(128, 128, 8, 3), Tiles(256, 64, 8, 3)
RAGGED_COST = 1.05


class Knobs(NamedTuple):
    block_m: int | None = None
    block_n: int | None = None
    num_warps: int | None = None
    num_stages: int | None = None

    def check(self) -> None:
        allowed = {
            "block_m": (16, 32, 64, 128, 256),
            "block_n": (16, 32, 64, 128, 256),
            "num_warps": (1, 2, 4, 8, 16),
            "num_stages": (1, 2, 3, 4, 5, 6, 7, 8),
        }
        for (name, values), value in zip(allowed.items(), self, strict=True):
            if value is not None and (isinstance(value, bool | float) or value not in values):
                raise ValueError(f"{name} must be one of {values}, not {value!r}")


def forward_tiles(kernel: Kernel, problem: Problem, hardware: Hardware, knobs: Knobs) -> Tiles:
    if kernel == "hopper" and not any(knobs) and _suits_tall_tiles(problem, hardware):
        return TALL
    default = _default(kernel, problem, hardware)
    block_m = knobs.block_m or default.block_m
    block_n = knobs.block_n or default.block_n
    fitting_warps = default.num_warps if block_m == default.block_m else 4 if block_m <= 64 else 8
    num_warps = knobs.num_warps or fitting_warps
    row_bytes = problem.row_bytes
    stages_that_fit = (hardware.shared_bytes - block_m * row_bytes) // (2 * block_n * row_bytes)
    num_stages = knobs.num_stages or max(min(default.num_stages, stages_that_fit), 1)
    return Tiles(block_m, block_n, num_warps, num_stages)


def _default(kernel: Kernel, problem: Problem, hardware: Hardware) -> Tiles:
    dim = problem.padded_dim
    if problem.dtype.itemsize == 4:  # no tensor cores, so the operands sit in registers
        return Tiles(16 if kernel == "decode" or dim > 128 else 32, 32, 4 if dim <= 64 else 8, 1)
    if kernel == "decode":
        rows = 16 if problem.group * problem.q_len <= 16 else 64 if dim <= 128 else 32
        keys = 128 if dim <= 128 and hardware.is_hopper else 64 if dim <= 128 else 32
        all_keys = problem.batch * problem.kv_heads * problem.keys_a_row
        if all_keys < SHORT_DECODE_KEYS * hardware.multiprocessors:
            return Tiles(rows, keys // 2, 4, 2)
        return Tiles(rows, keys, 4, 3)
    if kernel == "hopper":
        return SQUARE if dim <= 64 else Tiles(128, 128 if dim <= 128 else 64, 8, 2)
    if hardware.is_hopper:
        # Small enough that several programs share a multiprocessor, and hide each other's waits.
        return Tiles(64, 64, 4, 3) if dim <= 128 else Tiles(128, 64, 8, 2)
    return Tiles(128, 64, 8, 3) if dim <= 128 else Tiles(64, 32, 4, 2)


def _suits_tall_tiles(problem: Problem, hardware: Hardware) -> bool:
    def waves_of_products(tiles: Tiles) -> int:
        count = problem.batch * problem.heads * cdiv(problem.q_len, tiles.block_m)
        return int(cdiv(count, hardware.multiprocessors) * cdiv(problem.kv_len, tiles.block_n))

    return (
        problem.padded_dim <= 64
        and not problem.causal
        and problem.kv_len % SQUARE.block_n != 0
        and waves_of_products(TALL) <= RAGGED_COST * waves_of_products(SQUARE)
    )


def backward_tiles(problem: Problem, hardware: Hardware) -> Tiles:
    """For the portable kernels. They hold four tiles and two sums, so these are smaller."""
    dim = problem.padded_dim
    if dim > 128:
        return Tiles(32, 32, 8, 1)
    return Tiles(128 if hardware.is_hopper else 64, 32, 8 if hardware.is_hopper else 4, 2)
