"""The state of a Python process that asks for a run, and how a worker takes it on."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial, reduce, wraps
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple

_ATTRIBUTES = (
    *(f"{each}fp32_precision" for each in ("", "cudnn.", "cudnn.conv.", "cuda.matmul.")),
    *(f"mkldnn.{each}" for each in ("fp32_precision", "matmul.fp32_precision", "enabled")),
    *(f"cudnn.{each}" for each in ("enabled", "benchmark", "deterministic")),
    *(f"cuda.matmul.allow_{each}_reduced_precision_reduction" for each in ("fp16", "bf16")),
    "cuda.matmul.allow_fp16_accumulation",
)
# Of SDPA's back ends. On a GPU, torch replaces it at its first call, as a worker has by then.
_UNSETTLED_ORDER = [1, 2, 0, 3, 4]
_COMPILER_CONFIGS = ("torch._dynamo.config", "torch._inductor.config")


class Change(NamedTuple):
    path: tuple[Any, ...]  # a module's name, then attributes, a dict's keys or a closure's cells
    value: Any


@dataclass(frozen=True, kw_only=True)
class Modes:
    """Settings that would change the reference too, so they hold only within the user's calls."""

    dtype: str = "float32"
    device: str = "cpu"
    autocast: tuple[tuple[str, str], ...] = ()  # a device, and its dtype
    has_gradients: bool = True


@dataclass(frozen=True, kw_only=True)
class Caller:
    settings: tuple[tuple[str, Any], ...] = ()  # torch's
    modes: Modes = Modes()
    changes: bytes = b""  # to its modules: a pickled list


def read_torch() -> tuple[tuple[tuple[str, Any], ...], Modes]:
    """This process's settings. It has none if it never imported torch."""
    if not (torch := sys.modules.get("torch")):
        return (), Modes()
    settings = {name: read() for name, (read, _) in _switches().items()}
    if settings["sdp order"] == _UNSETTLED_ORDER:
        del settings["sdp order"]
    for name in _COMPILER_CONFIGS:
        if name in sys.modules and (changed := sys.modules[name].codegen_config().strip()):
            settings[name] = changed
    return tuple(settings.items()), Modes(
        dtype=str(torch.get_default_dtype()).removeprefix("torch."),
        device=torch.get_default_device().type,
        autocast=tuple(
            (device, str(torch.get_autocast_dtype(device)).removeprefix("torch."))
            for device in ("cpu", "cuda")
            if torch.is_autocast_enabled(device)
        ),
        has_gradients=torch.is_grad_enabled(),
    )


def take_on_settings(caller: Caller) -> None:
    switches = _switches()
    for name, value in caller.settings:
        if name in _COMPILER_CONFIGS:
            import_module(name)
            exec(value, {"torch": sys.modules["torch"]})  # torch's own form for these
        elif value is not None and switches[name][0]() != value:
            switches[name][1](value)


@cache  # once, as the code may go on to change them itself
def take_on_changes(changes: bytes) -> None:
    listed: list[Change] = pickle.loads(changes) if changes else []
    modules = [import_module(path[0]) for path, _ in listed]
    for module, ((_, *steps, key), value) in zip(modules, listed, strict=True):
        holder = reduce(_part, steps, module)
        if isinstance(holder, dict):
            holder[key] = value
        elif isinstance(holder, type):
            setattr(holder, key, value)
        else:
            object.__setattr__(holder, key, value)  # a frozen dataclass too


def in_modes(function: Callable[..., Any], modes: Modes) -> Callable[..., Any]:
    """The function itself if there are none, so that nothing is added to its time."""
    if modes == Modes():
        return function

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with _entered(modes):
            result = function(*arguments, **keywords)
        return in_modes(result, modes) if callable(result) else result  # as `prepare` returns

    return call


@contextmanager
def _entered(modes: Modes) -> Iterator[None]:
    import torch

    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(getattr(torch, modes.dtype))
        if modes.device != "cpu":
            stack.enter_context(torch.device(modes.device))
        for device, dtype in modes.autocast:
            stack.enter_context(torch.autocast(device, getattr(torch, dtype)))
        if not modes.has_gradients:
            stack.enter_context(torch.no_grad())
        yield


def _part(holder: Any, key: Any) -> Any:
    if isinstance(holder, FunctionType) and isinstance(key, int):
        return (holder.__closure__ or ())[key]
    if isinstance(holder, dict):
        return holder[key]
    return vars(holder)[key] if isinstance(holder, type) else getattr(holder, key)


def _switches() -> dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]:
    """How to read and set each, in an order in which none undoes an earlier one."""
    import torch

    cuda: Any = torch.backends.cuda

    def matmul_precision() -> str | None:
        try:
            return torch.get_float32_matmul_precision()
        except RuntimeError:  # it was set for one back end, as the attributes will tell
            return None

    switches: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
        "matmul": (matmul_precision, torch.set_float32_matmul_precision),
        "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "sdp order": (torch._C._get_sdp_priority_order, torch._C._set_sdp_priority_order),
        "sdp reduction": (
            cuda.fp16_bf16_reduction_math_sdp_allowed,
            cuda.allow_fp16_bf16_reduction_math_sdp,
        ),
    }
    for each in ("flash", "mem_efficient", "cudnn", "math"):
        switches[each] = getattr(cuda, f"{each}_sdp_enabled"), getattr(cuda, f"enable_{each}_sdp")
    for name in _ATTRIBUTES:
        *steps, last = name.split(".")
        holder = reduce(getattr, steps, torch.backends)
        switches[name] = partial(getattr, holder, last), partial(setattr, holder, last)
    return switches
