"""Process-wide settings, which one implementation must not change for another."""

import os
import sys

import torch

# Past its limit, dynamo would quietly run the slow eager version.
RECOMPILE_LIMIT = 2**16
_VARIABLE_PREFIXES = ("TORCH", "PYTORCH", "TRITON", "CUDA", "CUBLAS", "CUDNN")


def snapshot() -> dict[str, object]:
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    readers = (
        *(cuda.flash_sdp_enabled, cuda.mem_efficient_sdp_enabled, cuda.cudnn_sdp_enabled),
        *(cuda.math_sdp_enabled, cuda.fp16_bf16_reduction_math_sdp_allowed),
        *(torch._C._get_sdp_priority_order, cuda.preferred_blas_library),
        *(torch.get_default_dtype, torch.get_default_device, torch.get_num_threads),
        *(torch.is_grad_enabled, torch.is_inference_mode_enabled, torch.is_anomaly_enabled),
        *(torch.are_deterministic_algorithms_enabled, torch._C._is_any_autocast_enabled),
        *(torch._C._len_torch_function_stack, torch._C._len_torch_dispatch_stack),
    )
    found: dict[str, object] = {read.__name__: read() for read in readers}
    found["cudnn"] = cudnn.enabled, cudnn.benchmark, cudnn.deterministic
    found["precision"] = (
        *(cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision),  # type: ignore[attr-defined]
        cuda.matmul.allow_fp16_accumulation,
        cuda.matmul.allow_fp16_reduced_precision_reduction,
        cuda.matmul.allow_bf16_reduced_precision_reduction,
        torch.backends.mkldnn.enabled,
    )
    # Libraries offer themselves as drop-in replacements by assigning to these.
    found["functions"] = torch.nn.functional.scaled_dot_product_attention, torch.softmax, torch.bmm
    found["variables"] = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_VARIABLE_PREFIXES) and not name.endswith("_DIR")
    }
    found["compiler"] = [
        line
        for name in ("torch._dynamo.config", "torch._inductor.config")
        if name in sys.modules
        for line in sys.modules[name].codegen_config().splitlines()
        if line.startswith(name) and "recompile_limit" not in line
    ]
    return found


def reset_compiler() -> None:
    """So that `torch.compile` treats a case as the first that it meets, whoever calls it."""
    import torch._functorch.config

    torch._functorch.config.donated_buffer = False  # backward runs many times on one forward
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()  # or the second shape would get a kernel for dynamic shapes
        dynamo.config.recompile_limit = dynamo.config.accumulated_recompile_limit = RECOMPILE_LIMIT
