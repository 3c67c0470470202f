"""Launches the kernels into the stand-in driver, each by our path and then by Triton's own.

Prints what the driver was given, as JSON. Needs the stand-in as libcuda.so.1, and no interpreter.
"""

import ctypes
import json
import re
from functools import cache
from itertools import count
from unittest.mock import patch

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from triton.backends.nvidia.driver import CudaDriver

from attnkernels import dispatch, flash_attention
from attnkernels.compat import allocator_of, split_launcher
from attnkernels.hardware import Hardware
from attnkernels.launch import Launch
from attnkernels.options import Options
from attnkernels.problem import NO_EXTRAS, Saved

H100 = Hardware("NVIDIA H100 80GB HBM3", (9, 0), 132, 227 * 1024)
# (queries, keys, whether gradients are taken, options)
CALLS = {
    "hopper": (1024, 8192, True, {"causal": True}),
    "portable": (100, 200, False, {"path": "portable", "block_m": 32, "block_n": 32}),
    "decode": (1, 8192, False, {}),
}

driver = ctypes.CDLL("libcuda.so.1")
current_stream = [0]
our_launch = Launch.__call__


def pretend_to_have_a_gpu():
    torch._C._cuda_getCurrentRawStream = lambda device: current_stream[0]
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_capability = lambda device=None: H100.capability
    torch.Tensor.is_cuda = True
    dispatch.hardware_of = lambda device: H100
    triton.runtime.driver.set_active(CudaDriver())


@cache
def parameter_sizes(ptx):
    declarations = re.search(r"\.entry[^(]*\(([^)]*)", ptx)[1].split(",")
    found = (re.search(r"\.[bfsu](\d+)[^[]*(?:\[(\d+))?", text) for text in declarations)
    return [int(match[1]) // 8 * int(match[2] or 1) for match in found]


def received(launch_once):
    count = ctypes.c_int.in_dll(driver, "launch_count")
    count.value = 0
    launch_once()
    assert count.value == 1
    size = ctypes.c_int.in_dll(driver, "last_launch_size").value
    return bytes((ctypes.c_char * size).in_dll(driver, "last_launch")).hex()


def launch_both_ways(launch, programs, tensors, sizes):
    arguments = launch.arguments(tensors, sizes)
    compiled = launch.kernel.run(*arguments, grid=(programs,), warmup=True, **launch.options)
    widths = [*parameter_sizes(compiled.asm["ptx"]), 0]
    (ctypes.c_int * len(widths)).in_dll(driver, "parameter_sizes")[:] = widths

    def by_triton():
        launch.kernel[(programs,)](*arguments, **launch.options)

    dispatches = []
    launch.kernel.pre_run_hooks.append(lambda *_, **__: dispatches.append(launch))
    # Twice, as only a kernel's first launch goes through Triton's dispatch.
    ours = [received(lambda: our_launch(launch, programs, tensors, *sizes)) for _ in range(2)]
    launch.kernel.pre_run_hooks.pop()
    return {
        "kernel": compiled.name,
        "dispatches": len(dispatches),
        "ours": ours,
        "tritons": received(by_triton),
    }


def launches_of(queries, keys, gradients, options):
    launches = []

    def on_two_streams(launch, programs, tensors, *sizes):
        for stream in (0, 0x5000) if programs else ():
            current_stream[0] = stream
            launches.append(launch_both_ways(launch, programs, tensors, sizes))

    Launch.__call__ = on_two_streams

    def new(heads, length):
        return torch.empty(1, heads, length, 64, dtype=torch.bfloat16, requires_grad=gradients)

    q, k, v, other = new(4, queries), new(2, keys), new(2, keys), new(2, keys)
    transposed = new(keys, 2).transpose(1, 2)
    for inputs in [(q, k, v), (q, v, k), (q, k, other), (q, k, transposed), (q, k, v)]:
        out = flash_attention(*inputs, **options)
        if gradients:
            torch.autograd.grad(out, inputs, torch.empty_like(out))
    return launches


class Computing(TorchDispatchMode):
    """Notes torch's operators, but for those that make views."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if not operator.is_view:
            self.noted.append(str(operator))
        return operator(*arguments, **keywords or {})


def replays_of(queries, keys, gradients, options):
    """What a call launches as its tensors stay or move, and whether it needed its plan for that."""
    memory, launched, planned, computing = {}, [], [], Computing()
    computing.noted, run_on = [], dispatch.run_on

    def placed(name, new):  # like torch's allocator on a GPU, in a steady loop
        return lambda *form: memory.setdefault((name, next(order), str(form[1:])), new(*form))

    def run_plan(*arguments):
        planned.append(True)
        with computing:
            run_on(*arguments)

    def logging(compiled):
        finish, launch = split_launcher(compiled)
        widths = [*parameter_sizes(compiled.asm["ptx"]), 0]

        def log(*arguments):
            (ctypes.c_int * len(widths)).in_dll(driver, "parameter_sizes")[:] = widths
            launched.append(received(lambda: launch(*arguments)) if arguments[0] else None)

        return finish, log

    def call(*inputs, stream=0):
        nonlocal order
        order, current_stream[0] = count(), stream
        del launched[:], planned[:]
        out, lse = dispatch.forward(*inputs, options_of(**options), extras, with_lse=True)
        if gradients:
            dispatch.backward(Saved(*inputs, out, out, lse, None), options_of(**options), extras)
        return {"launched": [*launched], "is_replayed": not planned}

    order, extras = None, NO_EXTRAS
    q, k, v = (torch.empty(1, *each, 64).bfloat16() for each in [(4, queries), *[(2, keys)] * 2])
    with (
        patch.multiple(dispatch, _plans={}, run_on=run_plan),
        patch.object(dispatch, "new_lse", placed("lse", dispatch.new_lse)),
        patch.object(torch, "empty_like", placed("like", torch.empty_like)),
        patch("attnkernels.replay.allocator_of", lambda on: placed("scratch", allocator_of(on))),
        patch("attnkernels.launch.split_launcher", logging),
        patch.object(Launch, "__call__", our_launch),
    ):
        _, planned_call, again = (call(q, k, v) for _ in range(3))
        others = [call(q, v, k), call(q, k, v, stream=0x5000)]
        call(q, k, v)
        for key in [key for key in memory if key[0] == "scratch"][-1:]:
            memory[key] = memory[key].clone()
            others.append(call(q, k, v))
    return {"first": planned_call, "again": again, "others": others, "torch": computing.noted}


def options_of(causal=False, path=None, block_m=None, block_n=None):
    return Options(causal, None, None, None, path, block_m, block_n, None, None)


if __name__ == "__main__":
    pretend_to_have_a_gpu()
    found = {name: (launches_of(*call), replays_of(*call)) for name, call in CALLS.items()}
    print(json.dumps(found))
