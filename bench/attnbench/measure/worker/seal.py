"""Confines to its own calls whatever the code under test changes in Python and torch.

Its replacements are put in when it is called, and taken out again when it returns. So the timers,
and all else of ours that shares its process, run on the originals.
"""

import builtins
import sys
from collections.abc import Callable
from operator import attrgetter, is_
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import torch

T = TypeVar("T")

# What our own code calls into. Their classes are covered too.
_MODULES = (
    *("builtins", "time", "gc", "os", "sys", "ctypes", "mmap", "random", "statistics"),
    *("pickle", "copyreg", "dataclasses", "contextlib", "functools"),
    *("multiprocessing.connection", "multiprocessing.reduction"),
    *("torch", "torch._C", "torch._C._autograd", "torch._tensor", "torch.autograd.profiler"),
    *("torch.cuda", "torch.cuda.streams", "torch.cuda.memory"),
    *("math", "torch.functional", "torch.linalg", "torch.nn.functional"),
)
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_ABSENT = object()
_code_of = attrgetter("__code__")
_MODE_STACKS = (
    (
        torch._C._len_torch_function_stack,
        torch._C._pop_torch_function_stack,
        torch._C._push_on_torch_function_stack,
    ),
    (
        torch._C._len_torch_dispatch_stack,
        lambda pop=torch._C._pop_torch_dispatch_stack: pop(None),
        torch._C._push_on_torch_dispatch_stack,
    ),
)


class _Space:
    """A module's or a class's attributes."""

    def __init__(self, owner: Any, *, is_ours: bool) -> None:
        self.owner, self.live, self.is_ours = owner, vars(owner), is_ours
        self.ours = dict(self.live)
        self.theirs: dict[str, Any] = {}

    def take_out(self) -> None:
        for name in self.live.keys() | self.ours.keys():
            old, new = self.ours.get(name, _ABSENT), self.live.get(name, _ABSENT)
            if new is not old and self._matters(name, old):
                self.theirs[name] = new
                self.put(name, old)
        self.ours = dict(self.live)

    def put(self, name: str, value: Any) -> None:
        if value is not _ABSENT:
            setattr(self.owner, name, value)
        elif name in self.live:
            delattr(self.owner, name)

    def _matters(self, name: str, old: Any) -> bool:
        """Libraries keep state in their globals, and add to them as they load."""
        if old is not _ABSENT:
            return self.is_ours or callable(old) or isinstance(old, ModuleType | property)
        if isinstance(self.owner, type):
            return any(name in vars(base) for base in self.owner.__mro__[1:])
        return self.is_ours and name in vars(builtins)


class _Seal:
    """The code under test runs within `with lifted:`."""

    def __init__(self) -> None:
        self._spaces: dict[int, _Space] = {}
        self._changed: list[_Space] = []
        self._modes: list[tuple[Callable[[Any], None], Any]] = []
        self._codes: dict[FunctionType, CodeType] = {}
        self._depth = 0

    def cover(self) -> None:
        """Takes in the modules that have been imported since it was last called."""
        for name, module in list(sys.modules.items()):
            is_ours = name.partition(".")[0] == "attnbench"
            if (is_ours or name in _MODULES) and id(module) not in self._spaces:
                classes = [
                    each
                    for each in vars(module).values()
                    if type(each) is not ModuleType and issubclass(type(each), type)
                    if not each.__flags__ & _IMMUTABLE
                    and (each.__module__ == name or each is torch.Tensor)
                ]
                for owner in (module, *classes):
                    self._spaces.setdefault(id(owner), _Space(owner, is_ours=is_ours))
                    functions = (x for x in vars(owner).values() if type(x) is FunctionType)
                    self._codes |= {x: x.__code__ for x in functions if x not in self._codes}

    def __call__(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
        with self:
            return function(*arguments, **keywords)

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        drop_tracers()
        changes = [(space, *pair) for space in self._changed for pair in space.theirs.items()]
        for space in self._changed:
            space.theirs = {}
        while self._modes:
            push, mode = self._modes.pop()
            push(mode)
        for space, name, value in changes:
            space.put(name, value)

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        self._changed = []
        for space in self._spaces.values():
            live, ours = space.live, space.ours
            if len(live) != len(ours) or not all(map(is_, live.values(), ours.values())):
                space.take_out()
                self._changed.append(space)
        if not all(map(is_, map(_code_of, self._codes), self._codes.values())):
            for function, code in self._codes.items():
                function.__code__ = code
        drop_tracers()
        for depth, pop, push in _MODE_STACKS:
            self._modes += [(push, pop()) for _ in range(depth())]


def drop_tracers(setters: tuple[Any, ...] = (sys.setprofile, sys.settrace)) -> None:
    """Theirs would run their code in the midst of ours, and ours would slow their call."""
    for set_tracer in setters:
        set_tracer(None)


lifted = _Seal()
