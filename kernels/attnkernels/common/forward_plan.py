"""The launches of a forward pass on either path: the work list, the kernel, and the merge."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnkernels.common.pairs import pair_operands
from attnkernels.common.splits import merge_splits, partial_size
from attnkernels.common.work_list import (
    PIECES_A_WORKER,
    may_split,
    most_split_pieces,
    plan_work_list,
)
from attnkernels.cut import MERGED_AT_ONCE, Cut
from attnkernels.hardware import Hardware
from attnkernels.launch import Launch
from attnkernels.operands import STRIDED, Operand, pointer, strided
from attnkernels.problem import Extras, Problem, cdiv, power_of_two
from attnkernels.replay import scratch_on

Forward = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor | None, Extras], None]

# For a packed batch: the rows that a program merges at once, and the programs on a multiprocessor.
MERGING_FEW_ROWS, MERGING_MANY_ROWS = (2, 2), (8, 6)


class Kernel(NamedTuple):
    """One path's forward kernel. Its last tensors are those of `shared_operands`."""

    launch: Launch
    inputs: Callable[[Tensor, Tensor, Tensor, Tensor, Extras], tuple[Tensor | None, ...]]  # first
    programs: Callable[[int], int]  # for this many pieces of work
    filled: int = 1  # the programs on a multiprocessor that a packed batch is split to fill


def shared_operands(problem: Problem) -> tuple[Operand, ...]:
    """For out, lse, partials, the work list, the page table, sinks, scales and pairs."""
    out = STRIDED["packed" if problem.packed else "dense"]
    return out, strided, pointer, pointer, strided, strided, *[pointer] * 3, *pair_operands()


def plan_forward(problem: Problem, hardware: Hardware, cut: Cut, kernel: Kernel) -> Forward:
    return (_plan_packed if problem.packed else _plan_dense)(problem, hardware, cut, kernel)


def also_compiling(
    plan: Forward, problem: Problem, hardware: Hardware, cut: Cut, kernel: Kernel
) -> Forward:
    """With its first call, `plan` launches no programs of `kernel`, to have it compiled."""
    idle = kernel._replace(programs=lambda pieces: 0)
    pending = [_plan_dense(problem, hardware, cut._replace(splits=cut.splits and 1), idle)]

    def run(*arguments: Any) -> None:
        if pending:
            pending.pop()(*arguments)
        plan(*arguments)

    return run


def _plan_dense(problem: Problem, hardware: Hardware, cut: Cut, kernel: Kernel) -> Forward:
    launch, inputs, *_ = kernel
    programs = kernel.programs(cut.tile_count * (cut.splits or 1))
    batch, rows = problem.batch, problem.heads * problem.q_len

    def run_whole(
        q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor | None, extras: Extras
    ) -> None:
        tensors = (*inputs(q, k, v, out, extras), out, lse, None, None, None, *extras[:9])
        launch(programs, tensors, batch, k.shape[2])

    if cut.splits is None:
        return run_whole

    # Which kernels are compiled must not depend on the length of the keys, which grows.
    splits_at_once = min(power_of_two(cdiv(cut.workers, cut.tile_count) + 1), MERGED_AT_ONCE)
    merged_rows = MERGED_AT_ONCE // splits_at_once
    merge = _plan_merge(problem, hardware, merged_rows, cut.splits)
    is_split, merge_is_compiled = cut.splits > 1, False
    size = batch * rows * cut.splits * partial_size(problem.value_dim) if is_split else 0
    merging = batch * cdiv(rows, merged_rows) if is_split else 0
    new_scratch = scratch_on(problem.device)

    def run_in_splits(
        q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor | None, extras: Extras
    ) -> None:
        nonlocal merge_is_compiled
        partials = new_scratch(size, torch.float32)
        tensors = (*inputs(q, k, v, out, extras), out, lse, partials, None, None, *extras[:9])
        launch(programs, tensors, batch, k.shape[2])
        if is_split or not merge_is_compiled:
            merge(merging, (partials, out, lse, None))
            merge_is_compiled = True

    return run_in_splits


def _plan_packed(problem: Problem, hardware: Hardware, cut: Cut, kernel: Kernel) -> Forward:
    launch, inputs, programs, filled = kernel
    rows_a_tile = cut.pack * min(cut.queries, problem.q_len)
    merged_rows, merging = MERGING_FEW_ROWS if rows_a_tile <= 32 else MERGING_MANY_ROWS
    tiling = {"tile": cut.queries, "block": cut.tiles.block_n, "pack": cut.pack}
    tiling["merged_rows"] = merged_rows
    workers = max(filled * hardware.multiprocessors, cut.workers // PIECES_A_WORKER.value)
    list_work = plan_work_list(problem, hardware, problem.heads, tiling, workers)
    merge = _plan_merge(problem, hardware, merged_rows, 1)
    is_split = may_split(problem)
    size = is_split * most_split_pieces(workers) * rows_a_tile * partial_size(problem.value_dim)
    merging *= hardware.multiprocessors
    new_scratch = scratch_on(problem.device)

    def run(
        q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor | None, extras: Extras
    ) -> None:
        work_list, pieces = list_work(q, k, extras)
        partials = new_scratch(size, torch.float32)
        tensors = (out, lse, partials, work_list, extras.page_table, *extras[:9])
        launch(programs(pieces), (*inputs(q, k, v, out, extras), *tensors), k.shape[0], 0)
        if is_split:
            merge(merging, (partials, out, lse, work_list))

    return run


def _plan_merge(problem: Problem, hardware: Hardware, rows: int, splits: int) -> Launch:
    out, lse, *_ = shared_operands(problem)
    return Launch(
        merge_splits,
        (pointer, out, lse, pointer),
        problem.heads,
        problem.q_len,
        splits,
        rows,
        MERGED_AT_ONCE // rows,
        problem.value_dim,
        hardware.overlaps_launches,
        launch_pdl=hardware.overlaps_launches,
        num_warps=4 if problem.value_dim <= 256 else 8,
    )
