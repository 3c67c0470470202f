"""Chooses the kernels for a problem."""

import torch
from torch import Tensor

from attnkernels.common.forward_plan import Forward, plan_forward
from attnkernels.common.row_statistics import Backward
from attnkernels.cut import cut_forward
from attnkernels.hardware import Hardware
from attnkernels.hopper import backward_plan as hopper_backward
from attnkernels.hopper import forward_plan as hopper_forward
from attnkernels.hopper.keys import SMALLEST_PAGE
from attnkernels.hopper.tile_choice import fastest_tiles, usual_tiles
from attnkernels.operands import slots_a_page, suits_tma
from attnkernels.options import Options
from attnkernels.portable import backward as portable_backward
from attnkernels.portable import forward as portable_forward
from attnkernels.problem import FP8, LARGEST_HEAD_DIM, Problem, Saved
from attnkernels.tiles import (
    Knobs,
    Path,
    Tiles,
    decodes_faster_portably,
    portable_tiles,
    with_knobs,
)
from attnkernels.tuned import tuned_knobs


def choose_forward(
    problem: Problem, hardware: Hardware, options: Options, q: Tensor, k: Tensor, v: Tensor
) -> Forward:
    if problem.kv_dtype == FP8 and not hardware.has_fp8:
        raise NotImplementedError(f"k is FP8, which needs Ada or later, not {hardware.name}")
    tiles, tuned = _tiles("hopper", problem, hardware, options.knobs)
    obstacle = _obstacle_to_hopper(problem, hardware, q, k, v)
    if not obstacle and not hopper_forward.covers(problem, tiles):
        obstacle = "4, 8 or 12 for num_warps, and a block_m of 16, 32 or 64 a warp"
    if options.path == "hopper" and obstacle:
        raise NotImplementedError(f'path="hopper" needs {obstacle}')
    preferred = options.path or ("portable" if decodes_faster_portably(problem) else "hopper")
    if preferred == "hopper" and not obstacle:
        cut = cut_forward("hopper", problem, hardware, tiles)
        kernel = hopper_forward.forward_kernel(problem, hardware, cut, k)
    else:
        tiles, tuned = _tiles("portable", problem, hardware, options.knobs)
        if tiles.block_m % 3 == 0 or tiles.num_warps % 3 == 0:
            raise NotImplementedError("block_m=192 and num_warps=12 go together, on Hopper alone")
        cut = cut_forward("portable", problem, hardware, tiles)
        kernel = portable_forward.forward_kernel(problem, hardware, cut, k, v)
    kernel.launch.reporting(
        sums="o",
        resident="queries",
        block_m=tiles.block_m,
        block_n=tiles.block_n,
        packs_heads=cut.pack > 1,
        heads=cut.pack,
        tuned=tuned,
    )
    return plan_forward(problem, hardware, cut, kernel)


def choose_backward(
    problem: Problem, hardware: Hardware, options: Options, saved: Saved, repeatable: bool
) -> Backward:
    obstacle = _obstacle_to_hopper(problem, hardware, saved.q, saved.k, saved.v, saved.d_out)
    if options.path != "portable" and not obstacle and hopper_backward.covers(problem, saved):
        return hopper_backward.plan_backward(problem, hardware, saved, repeatable)
    return portable_backward.plan_backward(problem, hardware)


def _tiles(
    path: Path, problem: Problem, hardware: Hardware, knobs: Knobs
) -> tuple[Tiles, tuple[tuple[str, int], ...]]:
    """Also the knobs from the table. They were tuned together, so the caller's replace them all."""
    tuned = Knobs() if any(knobs) else tuned_knobs(path, problem, hardware)
    knobs = knobs if any(knobs) else tuned
    if path == "portable":
        default = portable_tiles(problem, hardware)
    else:
        default = usual_tiles(problem) if any(knobs) else fastest_tiles(problem, hardware)
    tiles = with_knobs(default, knobs, problem, hardware)
    return tiles, tuple((name, size) for name, size in tuned._asdict().items() if size)


def _obstacle_to_hopper(problem: Problem, hardware: Hardware, *tensors: Tensor) -> str | None:
    if not hardware.is_hopper:
        return f"a Hopper GPU, not {hardware.name}"
    if problem.dtype == torch.float32:
        return "float16, bfloat16 or FP8"
    if problem.kv_dtype == FP8 and (problem.dtype != FP8 or problem.packed):
        return "q in FP8 too, and a dense batch, if k is FP8"
    if problem.head_dim > LARGEST_HEAD_DIM and (not problem.latent or problem.dtype == FP8):
        return f"v to be a view of k, in 16 bits, at a head_dim of {problem.head_dim}"
    if (problem.page_size or SMALLEST_PAGE) < SMALLEST_PAGE:
        return f"a page_size of at least {SMALLEST_PAGE}"
    if problem.page_size and not 0 < slots_a_page(tensors[1]) == slots_a_page(tensors[2]):
        return "the pages of k and of v the same whole number of slots apart"
    if not suits_tma(*tensors):
        return "contiguous rows of q, k and v, aligned to 16 bytes"
    return None
