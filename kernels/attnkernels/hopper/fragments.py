"""Tensors as TMA sees them, and as the tensor cores hold them.

Tiles are powers of two. A head of another size is held in two parts, such as 64 and 16 columns for
80, so an operand is a tuple with a matrix for each part.
"""

from typing import Any, TypeAlias

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from attnkernels.compat import barrier
from attnkernels.operands import Operand, Storage, described
from attnkernels.problem import FP8, power_of_two

Descriptor: TypeAlias = tma.tensor_descriptor
Shared: TypeAlias = gl.shared_memory_descriptor

WARP_GROUP_ROWS = 64
SWIZZLE_BYTES = 128


def parts_of(dim: int, dtype: torch.dtype) -> tuple[int, int]:
    """The widths of a head's two parts. The second may be 0, and TMA pads with zeros."""
    whole = max(power_of_two(dim), 64)
    rest = max(power_of_two(dim - whole // 2), 16)
    return (whole // 2, rest) if dim > 64 and rest < whole // 2 and dtype != FP8 else (whole, 0)


def tiled(dtype: torch.dtype, storage: Storage, *block: int) -> Operand:
    shape = [1] * ((4 if storage == "dense" else 5) - len(block)) + list(block)
    layout = shared_layout(block[-1], 8 * dtype.itemsize, len(shape))
    return described(TensorDescriptor, storage, shape, layout)


@gluon.constexpr_function
def shared_layout(columns: int, bits: int, rank: int) -> Any:
    swizzle = min(columns * bits // 8, SWIZZLE_BYTES)
    return gl.NVMMASharedLayout(swizzle_byte_width=swizzle, element_bitwidth=bits, rank=rank)


@gluon.constexpr_function
def accumulator_layout(columns: int, bits: int = 16) -> Any:
    """Of a product of operands with this many bits."""
    return gl.NVMMADistributedLayout(
        version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, columns, 256 // bits]
    )


@gluon.constexpr_function
def left_layout(columns: int, bits: int = 16) -> Any:
    """For the left operand, in registers, of a product with this many columns."""
    parent = accumulator_layout(columns, bits)
    return gl.DotOperandLayout(operand_index=0, parent=parent, k_width=32 // bits)


@gluon.jit
def new_accumulator(
    ROWS: gl.constexpr, COLUMNS: gl.constexpr, BITS: gl.constexpr = 16
) -> gl.tensor:
    return gl.zeros([ROWS, COLUMNS], gl.float32, accumulator_layout(COLUMNS, BITS))


@gluon.jit
def new_sums(
    ROWS: gl.constexpr, DIM: gl.constexpr, REST: gl.constexpr, BITS: gl.constexpr = 16
) -> gl.tuple:
    sums = (new_accumulator(ROWS, DIM, BITS),)
    if REST:
        sums += (new_accumulator(ROWS, REST, BITS),)
    return sums


@gluon.jit
def agreed(value: gl.tensor) -> gl.tensor:
    """Only so does ptxas know that all lanes agree, and use the registers that they share."""
    code: gl.constexpr = "shfl.sync.idx.b32 $0, $1, 0, 31, -1;"
    return gl.inline_asm_elementwise(code, "=r,r", [value], gl.int32, False, 1)


@gluon.jit
def opaque(value: gl.tensor) -> gl.tensor:
    """A copy that LLVM neither sees through nor moves, not even out of a branch."""
    return gl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [value], gl.int32, False, 1)


@gluon.jit
def present(first: Descriptor, rest: Descriptor) -> gl.tuple:
    """A tensor's descriptors. Triton 3.6 takes none of them inside a tuple."""
    return (first,) if rest is None else (first, rest)


@gluon.jit
def start_products(left: gl.tuple, right: gl.tuple, earlier: gl.tensor = None) -> gl.tensor:
    """left·rightᵀ, both in shared memory. It is added to an earlier job, if there is one."""
    bits: gl.constexpr = left[0].dtype.primitive_bitwidth
    job = new_accumulator(left[0].shape[0], right[0].shape[0], bits) if earlier is None else earlier
    for part in gl.static_range(len(left)):
        job = warpgroup_mma(
            left[part],
            right[part].permute((1, 0)),
            job,
            use_acc=part > 0 or earlier is not None,
            is_async=True,
        )
    return job


@gluon.jit
def await_all_but_the_last() -> None:
    """Triton's own wait must name a result, and this one's is still being added to."""
    code: gl.constexpr = "wgmma.wait_group.sync.aligned 1;"
    gl.inline_asm_elementwise(code, "=r,~{memory}", [], gl.int32, False, 1)


@gluon.jit
def start_sums(weights: gl.tensor, right: gl.tuple, sums: gl.tuple) -> gl.tuple:
    """sums += weights·right. Gives a job for each part, with the registers that it reads."""
    jobs = ()
    for part in gl.static_range(len(right)):
        left = as_left(weights, right[part].shape[1])
        jobs += ((warpgroup_mma(left, right[part], sums[part], is_async=True), left),)
    return jobs


@gluon.jit
def await_sums(jobs: gl.tuple, LATER: gl.constexpr = 0) -> gl.tuple:
    """LATER jobs were started after these, and may still run."""
    if jobs[0][1].dtype == gl.float8e4nv:  # Triton cannot wait on these, and ptxas keeps them
        sums = [warpgroup_mma_wait(LATER, deps=[job[0]]) for job in jobs]
    else:
        sums = [warpgroup_mma_wait(LATER, deps=[job[0], job[1]])[0] for job in jobs]
    return sums


@gluon.jit
def as_left(values: gl.tensor, COLUMNS: gl.constexpr) -> gl.tensor:
    layout: gl.constexpr = left_layout(COLUMNS, values.dtype.primitive_bitwidth)
    return gl.convert_layout(values, layout, assert_trivial=True)


@gluon.jit
def per_row(vector: gl.tensor, like: gl.tensor) -> gl.tensor:
    return gl.convert_layout(vector, gl.SliceLayout(1, like.type.layout))[:, None]


@gluon.jit
def scale_rows(parts: gl.tuple, factors: gl.tensor) -> gl.tuple:
    return [part * per_row(factors, part) for part in parts]


@gluon.jit
def pack(values: gl.tensor, dtype: gl.constexpr) -> gl.tensor:
    """Rounds neighbours into the first one's register, to be carried round a loop.

    LLVM would carry a narrow tensor value by value, at two instructions a pair.
    """
    if dtype == gl.float8e4nv:
        # A thread has columns 0, 1, 8, 9 and must give 0 to 3: V's keys are stored in that order.
        shape: gl.constexpr = values.shape
        values = values.reshape([shape[0], shape[1] // 16, 2, 4, 2]).permute(0, 1, 3, 2, 4)
        left = gl.convert_layout(values.reshape(shape), left_layout(64, 8), assert_trivial=True)
        code: gl.constexpr = (
            "{ .reg .b16 a, b; cvt.rn.satfinite.e4m3x2.f32 a, $5, $4;"
            "cvt.rn.satfinite.e4m3x2.f32 b, $7, $6; mov.b32 $0, {a, b}; }"
        )
        packed = gl.inline_asm_elementwise(code, "=r,=r,=r,=r,r,r,r,r", [left], gl.int32, True, 4)
    else:
        pair: gl.constexpr = "bf16x2" if dtype == gl.bfloat16 else "f16x2"
        code: gl.constexpr = f"cvt.rn.{pair}.f32 $0, $3, $2; mov.b32 $1, 0;"
        packed = gl.inline_asm_elementwise(code, "=r,=r,r,r", [values], gl.int32, True, 2)
    return packed


@gluon.jit
def unpack(packed: gl.tensor, dtype: gl.constexpr) -> gl.tensor:
    count: gl.constexpr = 32 // dtype.primitive_bitwidth
    operands: gl.constexpr = "=r,r,r" if count == 2 else "=r,r,r,r,r"
    return gl.inline_asm_elementwise(
        "mov.b32 $0, $1;", operands, [packed], dtype.value, True, count
    )


@gluon.jit
def publish(matrix: Shared, values: gl.tensor) -> None:
    """Writes registers to shared memory, for TMA or the tensor cores to read."""
    matrix.store(values.to(matrix.dtype))
    fence_async_shared()
    barrier()
