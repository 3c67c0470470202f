"""Which launches of the backward kernel a problem takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
from torch import Tensor
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from attnkernels.common.band import band_of
from attnkernels.hardware import Hardware
from attnkernels.hopper.backward import BLOCK_M, hopper_backward
from attnkernels.hopper.fragments import WARP_GROUP_ROWS, tile_dim, tiled
from attnkernels.hopper.fused_dq import scale_dq
from attnkernels.hopper.schedule import plan_grid
from attnkernels.launch import Constants, Launch
from attnkernels.operands import Operand, described, pointer, strided
from attnkernels.portable.row_statistics import (
    BLOCK,
    PLANES,
    needs_scores,
    padded_length,
    plan_statistics,
)
from attnkernels.problem import Problem, Saved

# Fusing saves two products of seven, and costs two passes over dQ in fp32. It pays from here on.
FUSE_FROM_QUERIES_A_KEY = 2048
# A share of a group costs a dK and a dV of its own, so it must be long, and save this much.
FEWEST_QUERIES_A_SHARE, GAIN_WORTH_SHARING = 2048, 1.15

Gradients = tuple[Tensor, Tensor, Tensor, Tensor | None]  # dQ, dK, dV, and dQ's sums if fused


@dataclass(frozen=True)
class Config(Constants):
    keys_resident: bool
    sums_r1: bool  # dK, or dQ if the queries are resident
    sums_dv: bool
    adds_dq: bool
    block_n: int
    dim: int
    t1_stages: int
    t2_stages: int
    resident_stages: int
    paired: bool
    in_step: bool
    shares: int  # into which each resident head's group is cut
    low_binds: bool  # whether the band's lower edge can hide anything
    high_binds: bool


class Sweep(NamedTuple):
    """One launch: the gradients that it sums, and its tiles."""

    gradients: str
    block_n: int
    t1_stages: int
    t2_stages: int
    resident_stages: int


# By head size. At 256, dK and dV together would take every register.
SEPARATE = {
    64: (Sweep("q", 128, 3, 3, 2), Sweep("kv", 128, 3, 3, 2)),
    128: (Sweep("q", 128, 2, 2, 1), Sweep("kv", 64, 3, 3, 2)),
    256: (Sweep("q", 64, 2, 1, 1), Sweep("k", 64, 2, 1, 1), Sweep("v", 64, 2, 2, 1)),
}
FUSED = {64: Sweep("qkv", 128, 2, 2, 2), 128: Sweep("qkv", 64, 3, 3, 1)}


def covers(problem: Problem) -> bool:
    statistics = problem.batch * problem.heads * PLANES.value * padded_length(problem)
    return not needs_scores(problem) and statistics < 2**31  # TMA's coordinates have 32 bits


def plan_backward(problem: Problem, hardware: Hardware, repeatable: bool) -> Callable[..., None]:
    dim = tile_dim(problem)
    fused = not repeatable and dim in FUSED and _queries_a_key(problem) >= FUSE_FROM_QUERIES_A_KEY
    sweeps = (FUSED[dim],) if fused else SEPARATE[dim]
    row_statistics = plan_statistics(problem)
    shares = _shares(problem, hardware)
    launches = [_plan_sweep(sweep, problem, hardware, shares) for sweep in sweeps]
    length = padded_length(problem)
    finish_dq = Launch(
        scale_dq,
        problem.batch * problem.heads * length // BLOCK.value,
        (pointer, strided),
        problem.heads,
        problem.q_len,
        length,
        problem.scale,
        problem.head_dim,
    )

    sums_shape = (problem.batch, problem.heads, length, problem.padded_dim)

    def run(saved: Saved, d_q: Tensor, d_k: Tensor, d_v: Tensor) -> None:
        d_q_sums = d_q.new_empty(sums_shape, dtype=torch.float32) if fused else None
        statistics = row_statistics(saved, d_q_sums)
        for launch in launches:
            launch(saved, statistics, (d_q, d_k, d_v, d_q_sums))
        if fused:
            finish_dq(d_q_sums, d_q)

    def run_in_shares(saved: Saved, d_q: Tensor, d_k: Tensor, d_v: Tensor) -> None:
        batch, kv_heads, *matrix = d_k.shape
        d_ks, d_vs = d_k.new_empty(2, batch, kv_heads, shares, *matrix)
        run(saved, d_q, d_ks.flatten(1, 2), d_vs.flatten(1, 2))
        torch.sum(d_ks, 2, out=d_k)
        torch.sum(d_vs, 2, out=d_v)

    return run if shares == 1 else run_in_shares


def _shares(problem: Problem, hardware: Hardware) -> int:
    """Few key/value heads may have too few tiles to fill the card. Their groups are then cut."""
    tiles = problem.batch * problem.kv_heads * triton.cdiv(problem.kv_len, BLOCK_M.value)
    equal_jobs = triton.cdiv(tiles, 2) if problem.causal else tiles
    most = max(problem.group * _queries_a_key(problem) // FEWEST_QUERIES_A_SHARE, 1)
    times = {
        shares: triton.cdiv(equal_jobs * shares, hardware.multiprocessors) / shares
        for shares in range(1, problem.group + 1)
        if problem.group % shares == 0 and shares <= most
    }
    return min(n for n, time in times.items() if time <= GAIN_WORTH_SHARING * min(times.values()))


def _queries_a_key(problem: Problem) -> int:
    """How many queries of one head see a key, roughly, on average."""
    if not problem.causal:
        return problem.q_len
    length = min(problem.q_len, problem.kv_len)
    return min(length - length**2 // (2 * problem.kv_len), problem.keys_a_row)


def _plan_sweep(
    sweep: Sweep, problem: Problem, hardware: Hardware, shares: int
) -> Callable[..., None]:
    keys_resident, adds_dq = sweep.gradients != "q", sweep.gradients == "qkv"
    band = band_of(problem).transposed() if keys_resident else band_of(problem)
    heads, shares = (problem.kv_heads * shares, shares) if keys_resident else (problem.heads, 1)
    tiles = problem.batch * heads * triton.cdiv(band.rows, BLOCK_M.value)
    programs, paired = plan_grid(problem, hardware, tiles)
    windowed, dim = problem.window is not None, tile_dim(problem)
    if keys_resident:  # queries past the end need no mask, as their shift is infinite
        low_binds = problem.causal or (adds_dq and problem.kv_len % BLOCK_M.value != 0)
        high_binds = windowed
    else:
        low_binds, high_binds = windowed, problem.causal or problem.kv_len % sweep.block_n != 0
    config = Config(
        keys_resident=keys_resident,
        sums_r1=sweep.gradients != "v",
        sums_dv="v" in sweep.gradients,
        adds_dq=adds_dq,
        block_n=sweep.block_n,
        dim=dim,
        t1_stages=sweep.t1_stages,
        t2_stages=sweep.t2_stages,
        resident_stages=sweep.resident_stages,
        paired=paired,
        in_step=keys_resident and paired and not windowed and problem.group > shares,
        shares=shares,
        low_binds=low_binds,
        high_binds=high_binds,
    )
    launch = Launch(
        hopper_backward,
        programs,
        _operands(sweep, problem),
        problem.batch,
        heads,
        problem.group // shares,
        *band,
        padded_length(problem),
        problem.scale_log2,
        config,
        num_warps=4,
        maxnreg=168,
    ).reporting(
        sums=sweep.gradients,
        resident="keys" if keys_resident else "queries",
        block_m=BLOCK_M.value,
        block_n=sweep.block_n,
    )

    def run(saved: Saved, statistics: Tensor, gradients: Gradients) -> None:
        d_q, d_k, d_v, d_q_sums = gradients
        if keys_resident:
            launch(saved.k, saved.v, saved.q, saved.d_out, statistics, d_k, d_v, d_q_sums)
        else:
            launch(saved.q, saved.d_out, saved.k, saved.v, statistics, d_q, None, None)

    return run


def _operands(sweep: Sweep, problem: Problem) -> tuple[Operand, ...]:
    resident = tiled(problem.dtype, WARP_GROUP_ROWS, tile_dim(problem))
    streamed = tiled(problem.dtype, sweep.block_n, tile_dim(problem))
    flat = gl.NVMMASharedLayout(swizzle_byte_width=0, element_bitwidth=32, rank=1)
    statistics = (
        pointer if sweep.gradients == "q" else described(TensorDescriptor, [sweep.block_n], flat)
    )
    d_q_sums = tiled(torch.float32, WARP_GROUP_ROWS, WARP_GROUP_ROWS)
    return resident, resident, streamed, streamed, statistics, resident, resident, d_q_sums
