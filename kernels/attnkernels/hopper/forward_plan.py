"""How the forward kernel is launched for a problem."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attnkernels.common.band import reach_of
from attnkernels.common.forward_plan import Kernel, shared_operands
from attnkernels.cut import Cut
from attnkernels.hardware import Hardware
from attnkernels.hopper.division import with_reciprocal
from attnkernels.hopper.footprint import BARRIER_BYTES, footprint, pieces_of
from attnkernels.hopper.forward import hopper_forward
from attnkernels.hopper.fragments import SWIZZLE_BYTES, WARP_GROUP_ROWS, parts_of, tiled
from attnkernels.hopper.pair_blocks import bias_operand, tiled_bias
from attnkernels.hopper.schedule import plan_forward_schedule, plan_tickets
from attnkernels.hopper.transpose import plan_transpose
from attnkernels.launch import Constants, Launch
from attnkernels.operands import STRIDED, Operand, Storage, pointer, slots_a_page
from attnkernels.problem import FP8, Extras, Problem, cdiv
from attnkernels.tiles import FEW_QUERIES, LATENT, Tiles

REGISTERS_FOR_TILES = {1: 224, 2: 224, 3: 136}  # of a thread's 240 or 160, by warp groups
REGISTERS_AT_LAUNCH = {1: 248, 2: 168, 3: 128}  # the warps then share them out
KEYS_WORTH_MORE_SPLITS = 16384  # with fewer, merging costs more than a second block gains
# Multiply-adds, about 100 µs' worth. A lazy shift's code adds up to 8 µs to a launch.
WORK_WORTH_A_LAZY_SHIFT = 2**35


@dataclass(frozen=True)
class Config(Constants):
    groups: int
    rows: int  # of one warp group
    pack: int
    tile_queries: int
    block_n: int
    dim: int
    rest: int
    value_dim: int
    value_rest: int
    head_dim: int
    out_dim: int
    stages: int
    pieces: int  # of the head, in which a block of K comes and goes
    q_stages: int
    paired: bool
    packed: bool
    page_size: int | None
    slots_a_page: int
    windowed: bool
    masked: bool
    tiles_bias: int
    scale_first: bool
    fp8: bool
    latent: bool
    turns: bool
    overlaps: bool
    gathers: bool
    reverses: bool  # whether every other request takes its blocks of keys from the last
    lazy: bool  # whether flat scores may keep their shift
    rotates: bool  # whether a tile's first block of keys comes last


def covers(problem: Problem, tiles: Tiles) -> bool:
    """One to three warp groups, each with whole 64-row products."""
    if problem.is_mla:
        return tiles == LATENT
    groups, rest = divmod(tiles.num_warps, 4)
    return (
        not rest
        and 1 <= groups <= 3
        and tiles.block_m // groups in (64, 128, 256)
        and tiles.block_m % groups == 0
    )


def _may_be_lazy(problem: Problem, cut: Cut) -> bool:
    """Not with terms that are added to the scores, which then are seldom flat, or with dropout.

    In a window, only if each of a tile's rows sees all of its second block.
    """
    queries = problem.tokens if problem.packed else problem.batch * problem.q_len
    work = queries * problem.heads * problem.keys_a_row * (problem.head_dim + problem.value_dim)
    is_long = problem.q_len > FEW_QUERIES and work >= WORK_WORTH_A_LAZY_SHIFT
    block_n = cut.tiles.block_n
    fits = not problem.window or (cut.queries <= block_n and problem.keys_a_row >= 4 * block_n)
    return is_long and fits and not (problem.batch_invariant or problem.has_terms)


def forward_kernel(problem: Problem, hardware: Hardware, cut: Cut, k: Tensor) -> Kernel:
    tiles, dtype = cut.tiles, problem.dtype
    groups = tiles.num_warps // 4
    rows = tiles.block_m // groups
    dims, value_dims = parts_of(problem.head_dim, dtype), parts_of(problem.value_dim, dtype)
    registers, q_bytes, kv_bytes = footprint(problem, tiles)
    latent = problem.is_mla
    if not latent and registers > REGISTERS_FOR_TILES[groups]:
        raise NotImplementedError(
            f"block_m={tiles.block_m} and block_n={tiles.block_n} do not fit in the registers"
        )
    sharing, gathers = cut.workers // hardware.multiprocessors, cut.gathers
    out_bytes = tiles.block_m * min(value_dims[0], 128) * 2
    spare_bytes = hardware.shared_bytes // sharing - BARRIER_BYTES - q_bytes - kv_bytes
    # TMA would write the heads that pad a tile, and a few rows are not worth a descriptor.
    tma_out = groups > 1 and problem.group % cut.pack == 0 and not value_dims[1]
    tma_out &= out_bytes <= spare_bytes and not gathers
    schedule = plan_forward_schedule(problem, cut)
    # It takes registers, and gains only where the products take about as long as the softmax.
    overlaps = groups == 2 and rows == WARP_GROUP_ROWS and registers <= 160
    overlaps &= dtype != FP8 and problem.softcap is None and problem.value_dim > 64
    lazy, pieces = _may_be_lazy(problem, cut), pieces_of(problem, tiles)
    config = Config(
        groups=groups,
        rows=rows,
        pack=cut.pack,
        tile_queries=cut.queries,
        block_n=tiles.block_n,
        dim=dims[0],
        rest=dims[1],
        value_dim=value_dims[0],
        value_rest=value_dims[1],
        head_dim=problem.head_dim,
        out_dim=problem.value_dim,
        stages=tiles.num_stages,
        pieces=pieces,
        q_stages=2 if q_bytes + tma_out * out_bytes <= spare_bytes and not gathers else 1,
        paired=schedule.paired,
        packed=problem.packed,
        page_size=problem.page_size,
        slots_a_page=slots_a_page(k) if problem.page_size else 0,
        windowed=problem.window is not None,
        masked=problem.masked,
        tiles_bias=problem.tiles_bias,
        scale_first=problem.scales_first if dtype != FP8 else problem.biased or problem.sloped,
        fp8=dtype == FP8,
        latent=latent,
        turns=groups > 1 and tiles.num_stages > 1,
        overlaps=overlaps,
        gathers=gathers,
        reverses=bool(problem.page_size)
        and groups == 1
        and not (latent or problem.batch_invariant),
        lazy=lazy,
        rotates=lazy and (problem.masked or problem.window is not None),
    )
    storage: Storage = "packed" if problem.packed else "dense"

    def queries(width: int, dtype: torch.dtype = dtype) -> Operand:
        if gathers:
            return STRIDED[storage]
        return tiled(dtype, storage, cut.pack, rows // cut.pack, width)

    def keys(width: int) -> Operand:
        if problem.page_size is None:
            return tiled(dtype, storage, tiles.block_n, width)
        strip = min(width, SWIZZLE_BYTES // dtype.itemsize)
        return tiled(dtype, "paged", min(problem.page_size, tiles.block_n), strip)

    operands = [
        *map(queries, dims),
        *(keys(width // pieces) for width in dims),
        *map(keys, value_dims),
        queries(min(value_dims[0], 128), torch.bfloat16 if dtype == FP8 else dtype),
        bias_operand(problem, tiles.block_m, tiles.block_n),
        pointer,
    ]
    if dtype == FP8:
        operands[4] = tiled(dtype, storage, value_dims[0], tiles.block_n)
    query_tiles = cdiv(problem.q_len, cut.queries)
    jobs = problem.kv_heads * cdiv(problem.group, cut.pack) * (cut.splits or 1)
    launch = Launch(
        hopper_forward,
        (*operands, *shared_operands(problem)),
        problem.heads,
        problem.group,
        problem.q_len,
        cut.splits or 1,
        *map(with_reciprocal, (jobs, query_tiles, schedule.tail, schedule.programs)),
        *reach_of(problem),
        problem.scale_log2,
        problem.cap_log2,
        problem.dropout,
        config,
        num_warps=4,
        maxnreg=REGISTERS_AT_LAUNCH[3 if latent or sharing > 1 else groups],
        launch_pdl=problem.packed,
        enable_fp_fusion=not problem.batch_invariant,  # what is fused could differ between tiles
    )
    transpose = plan_transpose(problem) if dtype == FP8 else None
    rest, value_rest, new_tickets = dims[1], value_dims[1], plan_tickets(problem)

    def inputs(
        q: Tensor, k: Tensor, v: Tensor, out: Tensor, extras: Extras
    ) -> tuple[Tensor | None, ...]:
        return (
            q,
            q if rest and not gathers else None,
            k,
            k if rest else None,
            transpose(v) if transpose else v,
            v if value_rest else None,
            out if tma_out else None,
            tiled_bias(problem, extras),
            new_tickets() if problem.masked else None,
        )

    most = cut.workers if problem.packed else schedule.programs
    filled = sharing if problem.keys_a_row > KEYS_WORTH_MORE_SPLITS else 1
    return Kernel(launch, inputs, lambda pieces: min(pieces, most), filled)
