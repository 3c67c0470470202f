"""Functions that a worker cannot import, such as a notebook's, in a form that it can load."""

import io
import linecache
import sys
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

import cloudpickle

_CACHED: Any = type(lru_cache(print))
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def pickled(value: Any, meet: Callable[[Any], None] = lambda part: None) -> bytes:
    """A function goes with the globals that it uses. `meet` is shown each object on the way."""
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.meet = meet
    pickler.by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    pickler.dump(value)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    meet: Callable[[Any], None]
    by_value: set[str]  # the modules whose functions are copied

    def reducer_override(self, value: Any) -> Any:
        self.meet(value)
        bases = {base.__name__ for base in type(value).__mro__ if _is_tritons(base)}
        if bases & {"JITCallable", "InterpretedFunction"}:
            return _reduce_kernel(value, bases)
        if isinstance(value, _CACHED) and value.__module__ in self.by_value:
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, ModuleType) and type(value) is not ModuleType:  # such as `torch.ops`
            return import_module, (value.__name__,)
        return super().reducer_override(value)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _is_tritons(kind: type) -> bool:
    return str(kind.__module__).startswith("triton.")


def _reduce_kernel(kernel: Any, bases: set[str]) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A kernel holds locks and compiled code, so the worker decorates its function afresh."""
    function = kernel.fn
    module = sys.modules.get(function.__module__)
    if function.__module__ != "__main__" and getattr(module, function.__name__, None) is kernel:
        return getattr, (module, function.__name__)
    if "InterpretedFunction" in bases:
        decorator, options = "triton:jit", kernel.kwargs
    elif "JITFunction" in bases:
        decorator = "triton.experimental.gluon:jit" if kernel.is_gluon() else "triton:jit"
        options = {name: getattr(kernel, name) for name in _JIT_OPTIONS}
        options |= {"repr": kernel._repr, "launch_metadata": kernel.launch_metadata}
    else:
        decorator, options = f"{type(kernel).__module__}:{type(kernel).__name__}", {}
    return _decorate, (decorator, function, options, linecache.getlines(_file_of(function)))


def _decorate(decorator: str, function: Any, options: dict[str, Any], source: list[str]) -> Any:
    # Triton compiles from the source, and a notebook's cell is no file.
    linecache.cache[_file_of(function)] = (len(source), None, source, _file_of(function))
    module, _, name = decorator.partition(":")
    return getattr(import_module(module), name)(function, **options)


def _file_of(function: Any) -> str:
    return str(function.__code__.co_filename)
