"""Every private name of torch and triton that we use, and all that differs between their versions.

A private name is here because no public one does its job, or does it in as little host time.
"""

import copy
import inspect
import threading
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch._C._dynamo import guards
from torch._compile import _disable_dynamo
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import Function, _SingleLevelFunction
from triton.backends.nvidia import driver
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language._core import builtin
from triton.experimental.gluon.language.nvidia.hopper import tma

INTERPRETED: bool = triton.knobs.runtime.interpret

# The public one first asks whether CUDA has started. A CPU build has only that one.
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
# `torch.compiler.disable` would import the compiler at once, which takes seconds.
never_compiled = _disable_dynamo


def is_eager() -> bool:
    """Whether nothing traces or transforms the call, and so needs to see an operator."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def is_watched(hooks: Any = triton.knobs.runtime) -> bool:
    """Whether a profiler hooks Triton's launches. It should see ours too."""
    # Each is a chain of hooks, unless someone has put a plain function or None in its place.
    enter, leave = hooks.launch_enter_hook, hooks.launch_exit_hook
    return bool(getattr(enter, "calls", enter) or getattr(leave, "calls", leave))


def allocator_of(device: torch.device) -> Callable[..., Tensor]:
    """Takes a shape, strides and a dtype. Compiled graphs use it, to go round the dispatcher."""
    allocate: Callable[..., Tensor] = getattr(guards, f"_empty_strided_{device.type}")
    return allocate


def below_autograd(op: Callable[..., Any], *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op(*arguments)


class OperatorFunction(_SingleLevelFunction):
    """An operator's derivative. Like torch's own, it serves one level of torch.func at a time.

    A public `Function` takes on all the levels at once, which fails inside an operator.
    """

    _compiled_autograd_key = staticmethod(Function._compiled_autograd_key)

    @classmethod
    def at_this_level(cls, *arguments: Any) -> Any:
        with enable_single_level_autograd_function():
            return cls.apply(*arguments)  # type: ignore[attr-defined]

    @staticmethod
    def for_the_next_level(op: Callable[..., Any], *arguments: Any) -> Any:
        # `forward` runs with both modes off, which would hide the call from outer transforms.
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
            return below_autograd(op, *arguments)


@builtin
def reinterpret(memory: Any, shape: Any, layout: Any, _semantic: Any = None) -> Any:
    method = getattr(memory, "reinterpret", None) or memory._reinterpret
    return method(memory.dtype, shape, layout, _semantic=_semantic)


barrier = getattr(gl, "barrier", None) or gl.thread_barrier
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


def split_launcher(compiled: Any) -> tuple[Callable[..., Any], Callable[..., None]] | None:
    """A kernel's launcher in halves: what builds its C function's arguments, and that function.

    Those arguments differ between versions, so Triton's own code is left to build them. None for
    a launcher that does more than that at each launch, or that we do not know.
    """
    launcher, built = copy.copy(compiled.run), threading.local()

    def keep(*arguments: Any) -> None:
        built.arguments = arguments

    try:
        if (
            launcher.global_scratch_size
            or launcher.profile_scratch_size
            or getattr(launcher, "gsan_enabled", False)
        ):
            return None
        launch = launcher.launch
        if inspect.isfunction(launch):  # wrapped, to encode descriptors
            launch = inspect.getclosurevars(launch).nonlocals["launcher"]
        descriptors = getattr(compiled.metadata, "tensordesc_meta", None)
        launcher.launch = driver.wrap_handle_tensordesc(keep, compiled.src.signature, descriptors)
    except (AttributeError, KeyError, TypeError):
        return None

    kernel_without_hooks = (compiled.function, compiled.packed_metadata, None, None, None)

    def finish(programs: int, stream: int, arguments: list[Any]) -> Any:
        launcher(programs, 1, 1, stream, *kernel_without_hooks, *arguments)
        return built.arguments

    if "tensordesc" in str(compiled.src.signature):
        return finish, launch
    # With nothing to encode, it only puts its own arguments first, and may nest the kernel's.
    _, _, _, _, *own, last = finish(0, 0, [None])
    if last is None:
        return lambda programs, stream, rest: (programs, 1, 1, stream, *own, *rest), launch
    return lambda programs, stream, rest: (programs, 1, 1, stream, *own, tuple(rest)), launch


if INTERPRETED and triton.__version__.startswith(("3.6.", "3.7.0")):
    # This interpreter takes int() of a one-element array for a loop bound; numpy 2.4 refuses.
    from triton.runtime import interpreter

    _patch_tensor = interpreter._patch_lang_tensor

    def _patch_tensor_and_index(tensor: type[tl.tensor], scope: Any) -> None:
        _patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = _patch_tensor_and_index
