"""How the forward kernel is launched for a problem."""

from dataclasses import dataclass

import torch
import triton

from attnkernels.common.band import band_of
from attnkernels.hardware import Hardware
from attnkernels.hopper.forward import hopper_forward
from attnkernels.hopper.fragments import (
    WARP_GROUP_ROWS,
    tile_dim,
    tiled,
)
from attnkernels.hopper.schedule import plan_grid
from attnkernels.launch import Constants, Launch
from attnkernels.operands import pointer
from attnkernels.problem import Problem
from attnkernels.tiles import Tiles

BARRIER_BYTES = 1024
REGISTERS_FOR_TILES = 224  # of a thread's 240


@dataclass(frozen=True)
class Config(Constants):
    groups: int
    rows: int  # of one warp group
    block_n: int
    dim: int
    stages: int
    paired: bool
    masked: bool  # causal, or the keys end within a block
    windowed: bool
    negative_scale: bool
    freeze_maximum: bool
    q_stages: int


def covers(tiles: Tiles) -> bool:
    """One or two warp groups, each with whole 64-row products."""
    return tiles.num_warps in (4, 8) and tiles.block_m >= 16 * tiles.num_warps


def plan_forward(problem: Problem, hardware: Hardware, tiles: Tiles) -> Launch:
    groups, dim = tiles.num_warps // 4, tile_dim(problem)
    rows = tiles.block_m // groups
    # A thread's share of the accumulator, the scores, and the weights in half precision.
    registers = rows // WARP_GROUP_ROWS * (2 * dim + 3 * tiles.block_n) // 4
    if registers > REGISTERS_FOR_TILES:
        raise NotImplementedError(
            f"block_m={tiles.block_m} and block_n={tiles.block_n} do not fit in the registers"
        )
    tile_count = problem.batch * problem.heads * triton.cdiv(problem.q_len, tiles.block_m)
    programs, paired = plan_grid(problem, hardware, tile_count)
    slot_rows = 3 * tiles.block_m + 2 * tiles.num_stages * tiles.block_n  # Q twice, O, K and V
    config = Config(
        groups=groups,
        rows=rows,
        block_n=tiles.block_n,
        dim=dim,
        stages=tiles.num_stages,
        paired=paired,
        masked=problem.causal or problem.kv_len % tiles.block_n != 0,
        windowed=problem.window is not None,
        negative_scale=problem.scale < 0,
        freeze_maximum=problem.dtype == torch.bfloat16,
        q_stages=2 if slot_rows * dim * 2 + BARRIER_BYTES <= hardware.shared_bytes else 1,
    )
    keys = tiled(problem.dtype, tiles.block_n, dim)
    return Launch(
        hopper_forward,
        programs,
        (
            tiled(problem.dtype, rows, dim),
            keys,
            keys,
            tiled(problem.dtype, rows, min(dim, 128)),
            pointer,
        ),
        problem.batch,
        problem.heads,
        problem.group,
        *band_of(problem),
        problem.scale_log2,
        config,
        num_warps=4,
        maxnreg=168 if groups == 2 else 248,  # at launch; the warps then share them out
    ).reporting(sums="o", resident="queries", block_m=tiles.block_m, block_n=tiles.block_n)
