"""The hardware's named barriers, and warp groups that take turns by them to start their products.

Unlike an mbarrier in Triton, a warp arrives at one without waiting for the rest of its group.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

# There are 16, and Triton takes the first five.
FIRST_RING, SECOND_RING, TURNS = gl.constexpr(5), gl.constexpr(9), gl.constexpr(13)
BARRIERS_A_RING = gl.constexpr(4)
OPERANDS = gl.constexpr("=r,r,r,~{memory}")


@gluon.jit
def arrive_at(barrier: gl.tensor, threads: gl.tensor) -> None:
    gl.inline_asm_elementwise(
        "bar.arrive $1, $2;", OPERANDS, [barrier, threads], gl.int32, False, 1
    )


@gluon.jit
def wait_at(barrier: gl.tensor, threads: gl.tensor) -> None:
    gl.inline_asm_elementwise("bar.sync $1, $2;", OPERANDS, [barrier, threads], gl.int32, False, 1)


@gluon.jit
def open_turns(MEMBER: gl.constexpr, C: gl.constexpr) -> None:
    if C.groups - 1 == MEMBER:
        pass_turn(MEMBER, C)


@gluon.jit
def await_turn(MEMBER: gl.constexpr, C: gl.constexpr) -> None:
    if C.turns:
        wait_at(TURNS + MEMBER, 256)


@gluon.jit
def pass_turn(MEMBER: gl.constexpr, C: gl.constexpr) -> None:
    if C.turns:
        arrive_at(TURNS + (MEMBER + 1) % C.groups, 256)
