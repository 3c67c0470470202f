"""Programmatic dependent launch: a kernel starts while the one before it runs, and waits there."""

import triton
import triton.language as tl


@triton.jit
def let_the_next_start(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        _run("griddepcontrol.launch_dependents; // $0")


@triton.jit
def wait_for_the_last(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        _run("griddepcontrol.wait; // $0")


@triton.jit
def _run(CODE: tl.constexpr) -> None:
    tl.inline_asm_elementwise(CODE, "=r", [], tl.int32, is_pure=False, pack=1)
