"""What the portable backward kernels are compiled for, and how they are launched."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from attnkernels.common.band import reach_of
from attnkernels.common.pairs import pair_operands, pair_tensors
from attnkernels.common.products import precision_of
from attnkernels.common.work import BACKWARD_ROWS
from attnkernels.hardware import Hardware
from attnkernels.launch import Constants, Launch
from attnkernels.operands import STRIDED, Operand, pointer
from attnkernels.problem import Problem
from attnkernels.tiles import Tiles


@dataclass(frozen=True)
class Config(Constants):
    block_m: int
    block_n: int
    dim: int
    value_dim: int
    depth: int  # the columns of the head in one product, or 0 for all of them
    keys_resident: bool
    from_scores: bool  # whether the statistics are those of `from_scores.py`
    scale_first: bool
    fine: bool
    whole: int  # the bits in which fp32 is multiplied as it is, or 0 if it goes in parts
    rough_tanh: bool


def config_of(
    problem: Problem, hardware: Hardware, tiles: Tiles, depth: int = 0, keys_resident: bool = False
) -> Config:
    return Config(
        block_m=tiles.block_m,
        block_n=tiles.block_n,
        dim=problem.head_dim,
        value_dim=problem.value_dim,
        depth=depth,
        keys_resident=keys_resident,
        from_scores=problem.needs_exact_statistics,
        scale_first=problem.needs_exact_statistics or problem.scales_first,
        **precision_of(problem, hardware, depth or problem.padded_dim),
    )


def plan_sweep(
    kernel: Any, outputs: Sequence[Operand], problem: Problem, tiles: Tiles, config: Config
) -> Callable[..., None]:
    """For a kernel that keeps a tile of one side, and streams the other side past it."""
    keys_resident, reach = config["keys_resident"], reach_of(problem)
    matrices = STRIDED["packed" if problem.packed else "dense"]
    launch = Launch(
        kernel,
        [*[matrices] * 4, pointer, pointer, *outputs, *pair_operands(keys_resident)],
        problem.heads,
        problem.group,
        *(reach.transposed() if keys_resident else reach),
        problem.scale_log2,
        problem.cap_log2,
        problem.dropout,
        config,
        num_warps=tiles.num_warps,
        num_stages=tiles.num_stages,
    )
    if not config["depth"]:  # the model of the traffic knows no slices
        launch.reporting(
            sums="kv" if keys_resident else "q",
            resident="keys" if keys_resident else "queries",
            block_m=tiles.block_m,
            block_n=tiles.block_n,
        )
    programs_a_tile = BACKWARD_ROWS.value // tiles.block_m
    return lambda tiling, inputs, outputs, extras, lengths: launch(
        tiling.tiles * programs_a_tile,
        (*inputs, tiling.work_list, *outputs, *pair_tensors(extras, keys_resident)),
        *lengths,
    )
