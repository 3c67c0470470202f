"""Compiles what a call would launch, for a GPU that is not there. Needs TRITON_INTERPRET unset."""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from attnkernels import dispatch, flash_attention, flash_attention_varlen
from attnkernels.common.mask_building import new_lists
from attnkernels.hardware import Hardware
from attnkernels.launch import Launch
from attnkernels.mask import Mask
from flash.sass import is_serialised, overwritten_operands, spills_in_inner_loops, unset_registers

GPUS = {
    "sm_80": Hardware("A100", (8, 0), 108, 163 * 1024),
    "sm_89": Hardware("RTX 4090", (8, 9), 128, 99 * 1024),
    "sm_90": Hardware("NVIDIA H100 80GB HBM3", (9, 0), 132, 227 * 1024),
    "sm_100": Hardware("B200", (10, 0), 148, 227 * 1024),
    "sm_120": Hardware("RTX 5090", (12, 0), 170, 99 * 1024),
}
RESERVED = 1024  # bytes of shared memory that CUDA takes beside a kernel's own


def compile_call(gpu, **call):
    major, minor = GPUS[gpu].capability
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 10 * major + minor, 32),
        get_current_device=lambda: gpu,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    compiled = [
        launch.kernel.run(*arguments, grid=(1,), warmup=True, **launch.options)
        for launch, arguments in launches_of(gpu, **call)
    ]
    return list(dict.fromkeys(compiled))


def launches_of(
    gpu, q_shape, k_shape, dtype, backward=False, kv_dtype=None, value_dim=None, **options
):
    """A q of three dimensions is packed, and its k is paged if it has four."""
    launches = []

    def note(launch, programs, tensors, *sizes):
        launches.append((launch, launch.arguments(tensors, sizes)))

    q = torch.empty(q_shape, dtype=getattr(torch, dtype))
    k = torch.empty(k_shape, dtype=getattr(torch, kv_dtype or dtype))
    is_latent = options.pop("is_latent", k_shape[-1] == 576)
    v = k[..., :value_dim] if is_latent else k.new_empty(*k_shape[:-1], value_dim or k_shape[-1])
    attention = flash_attention if q.dim() == 4 else flash_attention_varlen
    if q.dim() == 3:
        starts = torch.zeros(3, dtype=torch.int32)
        paged = {"page_table": starts.new_zeros(2, 16), "kv_lens": starts.new_zeros(2)}
        options |= paged if k.dim() == 4 else {"cu_seqlens_k": starts}
        options = {"cu_seqlens_q": starts, "max_seqlen_q": len(q), "max_seqlen_k": 8192} | options
    if options.get("sinks"):
        options["sinks"] = torch.zeros(q.shape[1])
    if mask := options.get("mask"):  # its batch and heads
        blocks = torch.zeros(*mask, -(-q.shape[2] // 128), -(-k.shape[2] // 128), dtype=torch.int32)
        options["mask"] = Mask((1, 1, 1, 1), blocks, new_lists(blocks), new_lists(blocks.mT))
    if bias := options.get("bias"):
        options["bias"] = q.new_empty(*bias[1:], k.shape[2], dtype=getattr(torch, bias[0]))
        options["bias"].requires_grad_(options.pop("learns_bias", False))
    if options.get("alibi"):
        options["alibi"] = torch.zeros(q.shape[1])
    for name, tensor in zip("qkv", (q, k, v), strict=True):
        if tensor.element_size() == 1:
            options[f"{name}_scale"] = torch.ones(())
    with (
        patch.object(Launch, "__call__", note),
        patch.object(dispatch, "hardware_of", lambda device: GPUS[gpu]),
        patch.object(dispatch, "_plans", {}),
    ):
        out = attention(q.requires_grad_(backward), k, v, **options)
        if backward:
            torch.autograd.grad(out, q, torch.empty_like(out))
    return launches


def cuobjdump(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-sass", "-res-usage", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def findings(kernel, gpu):
    sass = cuobjdump(kernel) if gpu == "sm_90" else ""
    declared = re.search(r"SHARED:(\d+)", sass)
    return {
        "name": kernel.name,
        "shared_bytes": kernel.metadata.shared + (int(declared[1]) - RESERVED if sass else 0),
        "tensor_memory_columns": kernel.metadata.tmem_size or 0,
        "spills": spills_in_inner_loops(sass),
        "overwritten_operands": overwritten_operands(sass),
        "unset_registers": unset_registers(sass),
        "is_serialised": is_serialised(sass),
    }


if __name__ == "__main__":
    triton.knobs.runtime.jit_post_compile_hook = lambda **_: None  # as a server that logs compiles
    calls = json.loads(sys.argv[1])
    found = [[findings(each, call["gpu"]) for each in compile_call(**call)] for call in calls]
    print(json.dumps(found))
