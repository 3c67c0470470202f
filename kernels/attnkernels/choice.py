"""Chooses the kernels for a problem."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from attnkernels.common.forward_plan import Forward, also_compiling, plan_forward
from attnkernels.common.mask_lists import MASK_BLOCK
from attnkernels.common.row_statistics import Backward
from attnkernels.cut import Cut, cut_forward
from attnkernels.hardware import Hardware
from attnkernels.hopper import backward_plan as hopper_backward
from attnkernels.hopper import forward_plan as hopper_forward
from attnkernels.hopper.keys import SMALLEST_PAGE
from attnkernels.hopper.tile_choice import fastest_cuts, usual_tiles
from attnkernels.operands import slots_a_page, suits_tma
from attnkernels.options import Options
from attnkernels.portable import backward as portable_backward
from attnkernels.portable import forward as portable_forward
from attnkernels.portable import wide_backward
from attnkernels.problem import FP8, Problem, Saved, cdiv
from attnkernels.tiles import (
    WIDE,
    Knobs,
    Path,
    decodes_faster_portably,
    mixes_layouts,
    portable_tiles,
    with_knobs,
)
from attnkernels.tuned import tuned_knobs


def choose_forward(
    problem: Problem, hardware: Hardware, options: Options, q: Tensor, k: Tensor, v: Tensor
) -> Forward:
    if problem.kv_dtype == FP8 and not hardware.has_fp8:
        raise NotImplementedError(f"k is FP8, which needs Ada or later, not {hardware.name}")
    obstacle = _obstacle_to_hopper(problem, hardware, q, k, v)
    preferred = options.path or ("portable" if decodes_faster_portably(problem) else "hopper")
    if preferred == "hopper" and not obstacle and problem.value_dim > WIDE and not problem.is_mla:
        return _in_two_halves(problem, hardware, options, q, k, v)
    knobs, tuned = _knobs("hopper", problem, hardware, options.knobs)
    tiles = with_knobs(usual_tiles(problem), knobs, problem, hardware)
    if not obstacle and not hopper_forward.covers(problem, tiles):
        obstacle = "4, 8 or 12 for num_warps, and a block_m of 16, 32 or 64 a warp"
    if options.path == "hopper" and obstacle:
        raise NotImplementedError(f'path="hopper" needs {obstacle}')
    if problem.batch_invariant and not options.path:
        _check_the_path_is_the_usual(problem, hardware, obstacle)
    spares: list[Cut] = []
    if preferred == "hopper" and not obstacle:
        if any(knobs):
            cut = cut_forward("hopper", problem, hardware, tiles)
        else:
            cut, *spares = fastest_cuts(problem, hardware)
        _check_against_the_mask(problem, cut)
        kernel = hopper_forward.forward_kernel(problem, hardware, cut, k)
    else:
        knobs, tuned = _knobs("portable", problem, hardware, options.knobs)
        tiles = with_knobs(portable_tiles(problem, hardware), knobs, problem, hardware)
        if tiles.block_m % 3 == 0 or tiles.num_warps % 3 == 0:
            raise NotImplementedError("block_m=192 and num_warps=12 go together, on Hopper alone")
        if mixes_layouts(hardware, tiles.block_m, problem.head_dim, problem.value_dim):
            raise NotImplementedError("with these two head sizes, block_m must be 16 or 32")
        cut = cut_forward("portable", problem, hardware, tiles)
        _check_against_the_mask(problem, cut)
        kernel = portable_forward.forward_kernel(problem, hardware, cut, k, v)
    kernel.launch.reporting(
        sums="o",
        resident="queries",
        block_m=cut.tiles.block_m,
        block_n=cut.tiles.block_n,
        packs_heads=cut.pack > 1,
        heads=cut.pack,
        tuned=tuned,
    )
    plan = plan_forward(problem, hardware, cut, kernel)
    for spare in spares:
        kernel = hopper_forward.forward_kernel(problem, hardware, spare, k)
        plan = also_compiling(plan, problem, hardware, spare, kernel)
    return plan


def _in_two_halves(
    problem: Problem, hardware: Hardware, options: Options, q: Tensor, k: Tensor, v: Tensor
) -> Forward:
    """Of V's columns, as a warp group has no registers for more. Both take all of Q·Kᵀ."""
    middle = cdiv(problem.value_dim, 16) * 8
    halves = [
        (
            part,
            choose_forward(
                replace(problem, value_dim=half.shape[-1]), hardware, options, q, k, half
            ),
        )
        for part in (slice(middle), slice(middle, None))
        for half in [v[..., part]]
    ]

    def run(q: Tensor, k: Tensor, v: Tensor, out: Tensor, *rest: Any) -> None:
        for part, plan in halves:
            plan(q, k, v[..., part], out[..., part], *rest)

    return run


def _check_against_the_mask(problem: Problem, cut: Cut) -> None:
    size = MASK_BLOCK.value
    if problem.masked and (size % cut.queries or size % cut.tiles.block_n):
        raise NotImplementedError(f"with a mask, block_m and block_n must divide {size}")


def choose_backward(
    problem: Problem, hardware: Hardware, options: Options, saved: Saved, repeatable: bool
) -> Backward:
    obstacle = _obstacle_to_hopper(problem, hardware, saved.q, saved.k, saved.v, saved.d_out)
    if options.path != "portable" and not obstacle and hopper_backward.covers(problem, saved):
        return hopper_backward.plan_backward(problem, hardware, saved, repeatable)
    if wide_backward.covers(problem, hardware):
        return wide_backward.plan_backward(problem, hardware)
    return portable_backward.plan_backward(problem, hardware)


def _knobs(
    path: Path, problem: Problem, hardware: Hardware, given: Knobs
) -> tuple[Knobs, tuple[tuple[str, int], ...]]:
    """Also those from the table. They were tuned together, so the caller's replace them all."""
    if any(given):
        return given, ()
    tuned = tuned_knobs(path, problem, hardware)
    return tuned, tuple((name, size) for name, size in tuned._asdict().items() if size)


def _check_the_path_is_the_usual(
    problem: Problem, hardware: Hardware, obstacle: str | None
) -> None:
    """The two paths round differently, so a call's layout must not choose between them."""
    has_whole_rows = not (problem.head_dim % 8 or problem.value_dim % 8)
    is_hoppers = hardware.is_hopper and problem.kv_dtype.itemsize == 2 and has_whole_rows
    if is_hoppers and obstacle:
        raise NotImplementedError(
            f'batch_invariant needs {obstacle}, or else path="portable" in every call'
        )


def _obstacle_to_hopper(problem: Problem, hardware: Hardware, *tensors: Tensor) -> str | None:
    if not hardware.is_hopper:
        return f"a Hopper GPU, not {hardware.name}"
    if problem.dtype == torch.float32:
        return "float16, bfloat16 or FP8"
    if problem.kv_dtype == FP8 and (problem.dtype != FP8 or problem.packed):
        return "q in FP8 too, and a dense batch, if k is FP8"
    if problem.kv_dtype == FP8 and problem.batch_invariant:
        return "16 bits with batch_invariant, as it takes no packed batch in FP8"
    if problem.padded_dim > WIDE and problem.dtype == FP8:
        return f"head sizes of at most {WIDE} in FP8"
    if problem.is_mla and not problem.latent:
        return f"v to be a view of k at a head_dim of {problem.head_dim}"
    if (problem.page_size or SMALLEST_PAGE) < SMALLEST_PAGE:
        return f"a page_size of at least {SMALLEST_PAGE}"
    if problem.page_size and not 0 < slots_a_page(tensors[1]) == slots_a_page(tensors[2]):
        return "the pages of k and of v the same whole number of slots apart"
    if not suits_tma(*tensors):
        return "contiguous rows of q, k and v, aligned to 16 bytes"
    return None
