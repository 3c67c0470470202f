"""Which launches of the backward kernel a problem takes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from attnkernels.common.band import reach_of
from attnkernels.common.pairs import pair_operands, pair_tensors
from attnkernels.common.row_statistics import (
    BLOCK,
    MOST_SWEEPS,
    PLANES,
    Backward,
    Tiling,
    count_keys,
    plan_statistics,
    plan_tilings,
    scratch_rows,
)
from attnkernels.common.work import BACKWARD_ROWS
from attnkernels.cut import BYTES_A_MICROSECOND, FLOPS_A_MICROSECOND
from attnkernels.hardware import Hardware
from attnkernels.hopper.backward import hopper_backward
from attnkernels.hopper.fragments import WARP_GROUP_ROWS, parts_of, tiled
from attnkernels.hopper.fused_dq import scale_dq
from attnkernels.hopper.pair_blocks import bias_operand, tiled_bias
from attnkernels.hopper.schedule import plan_masked_schedule, plan_schedule
from attnkernels.hopper.shares import in_shares
from attnkernels.launch import Constants, Launch
from attnkernels.operands import STRIDED, Operand, Storage, described, pointer
from attnkernels.problem import Extras, Gradients, Problem, Saved, cdiv, power_of_two, rounded_up
from attnkernels.replay import scratch_on
from attnkernels.tiles import WIDE

# Fusing saves two products of seven, and costs two passes over dQ in fp32. It pays from here on.
FUSE_FROM_QUERIES_A_KEY = 768
# And from this share of the card kept busy. Below it, dQ's own launch takes what is idle.
FUSE_FROM_BUSY = 0.7
# A share of a group takes memory for a dK and a dV of its own, so it must save this much.
GAIN_WORTH_SHARING = 1.1
KEY_TILE_MICROSECONDS, SUMMING_MICROSECONDS = 5, 9
# Of a packed batch's `q_len`, which is rounded up: its longest request, and a typical token's.
LONGEST_REQUEST, TYPICAL_REQUEST = 0.7, 0.47
TILE: int = BACKWARD_ROWS.value


@dataclass(frozen=True)
class Config(Constants):
    keys_resident: bool
    sums_dqk: bool  # dK, or dQ if the queries are resident
    sums_dv: bool
    adds_dq: bool
    sweep: int  # the first waits for the statistics, and the others start beside it
    block_n: int
    dim: int
    rest: int
    value_dim: int
    value_rest: int
    head_dim: int
    out_dim: int
    qk_stages: int
    vo_stages: int
    resident_stages: int
    packed: bool
    paired: bool
    in_step: bool
    masked: bool
    tiles_bias: int
    scale_first: bool
    masks_low: bool  # whether the band's lower edge can hide anything
    masks_high: bool
    groups: int
    turns: bool  # and a block is handed over only once the next one's products have started


class Sweep(NamedTuple):
    """One launch: the gradients that it sums, and its tiles."""

    gradients: str
    block_n: int
    qk_stages: int
    vo_stages: int
    resident_stages: int


# By head size. The keys' tiles are the longest, so the queries' follow and fill their gaps.
# At 256, dK and dV together would take every register.
SEPARATE = {
    64: (Sweep("kv", 128, 3, 3, 2), Sweep("q", 128, 3, 3, 2)),
    128: (Sweep("kv", 64, 3, 3, 2), Sweep("q", 128, 2, 2, 1)),
    256: (Sweep("k", 64, 2, 1, 1), Sweep("q", 64, 2, 1, 1), Sweep("v", 64, 2, 2, 1)),
}
FUSED = {64: Sweep("qkv", 128, 2, 2, 2), 128: Sweep("qkv", 64, 3, 3, 1)}


def covers(problem: Problem, saved: Saved) -> bool:
    statistics = (saved.lse.numel() + problem.batch * problem.heads * TILE) * PLANES.value
    fits = statistics < 2**30  # TMA's coordinates have 32 bits
    return fits and problem.padded_dim <= WIDE and not problem.needs_exact_statistics


def plan_backward(problem: Problem, hardware: Hardware, saved: Saved, repeatable: bool) -> Backward:
    dim, sums_dim = max(problem.padded_dim, 64), sum(parts_of(problem.head_dim, problem.dtype))
    keys = rounded_up(saved.k.shape[0]) if problem.packed else problem.kv_len
    key_tiles = problem.batch * problem.kv_heads * cdiv(keys, TILE)
    shares = _shares(problem, hardware, key_tiles)
    fused = not repeatable and dim in FUSED and dim == power_of_two(sums_dim)
    fused &= _fusing_pays(problem, hardware, key_tiles * shares)
    if dim == WIDE:  # no room
        problem = replace(problem, tiles_bias=0)
    # Beside dQ, registers and shared memory leave room for little of a bias.
    fused &= not problem.learns_bias
    fused &= not problem.biases_pairs or (dim, problem.tiles_bias) == (128, 2)
    sweeps = (FUSED[dim],) if fused else SEPARATE[dim]
    if problem.tiles_bias:
        stages = 2 if fused or problem.tiles_bias == 4 else 3
        sweeps = tuple(Sweep(sweep.gradients, 64, stages, stages, 1) for sweep in sweeps)
    launches = [_plan_sweep(*each, problem, hardware, shares) for each in enumerate(sweeps)]
    jobs, first_jobs = problem.batch * problem.kv_heads * shares, _first_jobs(problem, hardware)
    clears = fused and not problem.packed and first_jobs < jobs
    clearing = problem.group // shares, first_jobs
    row_statistics = plan_statistics(problem, hardware, sums_dim, clearing)
    new_scratch = scratch_on(problem.device)
    tile = plan_tilings(problem, hardware, problem.kv_heads * shares)
    finish_dq = Launch(
        scale_dq,
        (pointer, STRIDED[_storage(problem)], pointer),
        problem.heads,
        problem.q_len,
        problem.scale,
        problem.head_dim,
        sums_dim,
        launch_pdl=True,
    )

    def run(saved: Saved, extras: Extras, gradients: Gradients) -> None:
        tilings = queries, _ = tile(saved, extras)
        rows = scratch_rows(problem, saved.q, extras)
        d_q_sums = new_scratch(rows * sums_dim, torch.float32) if fused else None
        cleared = new_scratch(1 + jobs, torch.int32) if clears else None
        sums = d_q_sums, cleared, new_scratch(MOST_SWEEPS.value, torch.int32)
        statistics = row_statistics(saved, extras, gradients, queries, sums)
        bias = tiled_bias(problem, extras)
        for launch in launches:
            launch(saved, extras, bias, gradients, tilings, statistics, sums)
        if fused:
            programs = queries.tiles * TILE // BLOCK.value
            finish_dq(programs, (d_q_sums, gradients.q, queries.work_list))

    return run if shares == 1 else in_shares(run, problem, STRIDED[_storage(problem)], shares)


def _storage(problem: Problem) -> Storage:
    return "packed" if problem.packed else "dense"


def _first_jobs(problem: Problem, hardware: Hardware) -> int:
    """The resident heads of the first round of tiles, or of pairs of them."""
    rounds = 2 if problem.causal or problem.masked else 1
    return cdiv(rounds * hardware.multiprocessors, cdiv(problem.kv_len, TILE))


def _fusing_pays(problem: Problem, hardware: Hardware, tiles: int) -> bool:
    busy = tiles / (2 if problem.causal else 1) / hardware.multiprocessors
    return busy >= FUSE_FROM_BUSY and _queries_a_key(problem) >= FUSE_FROM_QUERIES_A_KEY


def _shares(problem: Problem, hardware: Hardware, tiles: int) -> int:
    """Few key/value heads may have too few tiles to fill the card. Their groups are then cut."""
    if problem.masks_heads or problem.has_terms:
        return problem.group
    columns = problem.head_dim + problem.value_dim
    summing = 4 * tiles * TILE * columns / (BYTES_A_MICROSECOND * hardware.multiprocessors)

    def one_tile(queries: float, shares: int) -> float:
        flops = 5 * TILE * columns * problem.group / shares * 64 * math.ceil(queries / 64)
        return flops / FLOPS_A_MICROSECOND + KEY_TILE_MICROSECONDS

    def in_waves(shares: int) -> float:
        tiles_a_job = 2 if problem.causal else 1  # a long one and a short one
        waves = cdiv(tiles * shares, tiles_a_job * hardware.multiprocessors)
        return waves * one_tile(tiles_a_job * _queries_a_key(problem), shares)

    def from_a_list(shares: int) -> float:
        longest = LONGEST_REQUEST * min(problem.q_len, TILE + (problem.window or math.inf))
        typical = min(TYPICAL_REQUEST * problem.q_len / (2 if problem.causal else 1), longest)
        turns = tiles * shares / hardware.multiprocessors
        return max(one_tile(longest, shares), turns * one_tile(typical, shares))

    def microseconds(shares: int) -> float:
        time = from_a_list(shares) if problem.packed else in_waves(shares)
        return time + (SUMMING_MICROSECONDS + shares * summing) * (shares > 1)

    times = {n: microseconds(n) for n in range(1, problem.group + 1) if problem.group % n == 0}
    return min(n for n, time in times.items() if time <= GAIN_WORTH_SHARING * min(times.values()))


def _queries_a_key(problem: Problem) -> int:
    """How many queries of one head see a key, roughly, on average."""
    if not problem.causal:
        return problem.q_len * problem.keys_a_row // max(problem.kv_len, 1)
    length = min(problem.q_len, problem.kv_len)
    return min(length - length**2 // (2 * problem.kv_len), problem.keys_a_row)


def _plan_sweep(
    index: int, sweep: Sweep, problem: Problem, hardware: Hardware, shares: int
) -> Callable[..., None]:
    keys_resident, adds_dq = sweep.gradients != "q", sweep.gradients == "qkv"
    heads, shares = (problem.kv_heads * shares, shares) if keys_resident else (problem.heads, 1)
    rows = problem.kv_len if keys_resident else problem.q_len
    is_sloped = problem.causal and not problem.packed
    most = hardware.multiprocessors
    grid = most, problem.batch * heads, cdiv(rows, TILE)
    schedule = plan_masked_schedule(*grid) if problem.masked else plan_schedule(*grid, is_sloped)
    _, paired, tail, _ = schedule
    windowed = problem.window is not None
    dims, value_dims = (
        parts_of(dim, problem.dtype) for dim in (problem.head_dim, problem.value_dim)
    )
    config = Config(
        keys_resident=keys_resident,
        sums_dqk=sweep.gradients != "v",
        sums_dv="v" in sweep.gradients,
        adds_dq=adds_dq,
        sweep=index,
        block_n=sweep.block_n,
        dim=dims[0],
        rest=dims[1],
        value_dim=value_dims[0],
        value_rest=value_dims[1],
        head_dim=problem.head_dim,
        out_dim=problem.value_dim,
        qk_stages=sweep.qk_stages,
        vo_stages=sweep.vo_stages,
        resident_stages=sweep.resident_stages,
        packed=problem.packed,
        paired=paired,
        in_step=keys_resident
        and (paired or problem.packed)
        and not windowed
        and problem.group > shares,
        masked=problem.masked,
        tiles_bias=problem.tiles_bias,
        scale_first=problem.scales_first,
        # Queries past the end need no mask, as their shift is infinite.
        masks_low=problem.causal or problem.ahead is not None or adds_dq
        if keys_resident
        else windowed,
        masks_high=windowed or not keys_resident,
        groups=2,
        turns=adds_dq and sum(dims) > 64,
    )
    launch = Launch(
        hopper_backward,
        _operands(sweep, problem, dims, value_dims),
        problem.batch,
        heads,
        problem.group // shares,
        shares,
        tail,
        *(reach_of(problem).transposed() if keys_resident else reach_of(problem)),
        problem.scale_log2,
        problem.cap_log2,
        problem.dropout,
        config,
        num_warps=4,
        maxnreg=168,
        launch_pdl=True,
    ).reporting(
        sums=sweep.gradients,
        resident="keys" if keys_resident else "queries",
        block_m=TILE,
        block_n=sweep.block_n,
    )

    def run(
        saved: Saved,
        extras: Extras,
        bias: Tensor | None,  # for TMA
        gradients: Gradients,
        tilings: tuple[Tiling, Tiling],
        statistics: Tensor,
        sums: tuple[Tensor | None, ...],
    ) -> None:
        q, k, v, _, d_out, *_ = saved
        queries = (q, q if dims[1] else None, d_out, d_out if value_dims[1] else None)
        keys = (k, k if dims[1] else None, v, v if value_dims[1] else None)
        shared = (statistics if keys_resident else None, statistics, *sums)
        lengths = problem.q_len, count_keys(problem, k)
        work_list, tiles = tilings[keys_resident]
        programs = min(cdiv(tiles, 2) if paired and not tail else tiles, most)
        last = (
            work_list,
            bias,
            None if keys_resident else gradients.bias,
            *pair_tensors(extras, keys_resident),
        )
        if keys_resident:
            launch(programs, (*keys, *queries, *shared, *gradients[1:3], *last), *lengths[::-1])
        else:
            launch(programs, (*queries, *keys, *shared, gradients.q, None, *last), *lengths)

    return run


def _operands(
    sweep: Sweep, problem: Problem, dims: tuple[int, int], value_dims: tuple[int, int]
) -> tuple[Operand, ...]:
    storage = _storage(problem)
    inputs = [
        tiled(problem.dtype, storage, rows, width)
        for rows in (WARP_GROUP_ROWS, sweep.block_n)
        for width in (*dims, *value_dims)
    ]
    flat = gl.NVMMASharedLayout(swizzle_byte_width=0, element_bitwidth=32, rank=1)
    by_block = described(TensorDescriptor, "dense", [sweep.block_n], flat)
    keys_resident = sweep.gradients != "q"
    pairs = pair_operands(keys_resident)
    tile = (sweep.block_n, TILE) if keys_resident else (TILE, sweep.block_n)
    last = pointer, bias_operand(problem, *tile), pairs[0], *pairs
    return *inputs, by_block, *[pointer] * 4, STRIDED[storage], STRIDED[storage], *last
