"""Gives names to the functions among a call's axes, so that a sweep can speak of them."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import count, islice
from typing import Any

from attnbench.api.fingerprints import Survey
from attnbench.core.errors import UsageError
from attnbench.core.operator import Operator
from attnbench.operators import OPERATORS
from attnbench.sweep.matrix import MAX_CASES
from attnbench.sweep.model import Axes

MODULE = "__main__"  # that each is said to come from


class Functions:
    def __init__(self, axes: Axes) -> None:
        """`axes` becomes the same with names in place of functions, and `sent` holds those."""
        self.sent: dict[str, bytes] = {}
        self.survey = Survey()  # of the modules that they use
        # With the function, or one that a generator makes later could get its id.
        self._names: dict[int, tuple[str, Callable[..., Any]]] = {}
        given = dict(axes)
        declared = given.get("implementations", {})
        self._taken = {
            "reference",
            *(name for each in OPERATORS.values() for name in each.implementations),
            *(declared if isinstance(declared, Mapping) else ()),
        }
        self._entries: dict[str, str] = {}
        self.axes = [
            (key, self._named(value, is_impl=key in ("impl", "baseline"))) for key, value in axes
        ]
        if self._entries:
            named = dict(self.axes)
            if not isinstance(declared := named.get("implementations", {}), dict):
                raise UsageError("implementations must be a dict of names and their entries")
            self.axes = list((named | {"implementations": declared | self._entries}).items())

    def _named(self, value: object, *, is_impl: bool) -> object:
        if hasattr(value, "tolist"):  # an array or a tensor, perhaps of no dimensions
            value = value.tolist()
        if callable(value):
            name = self._name(value)
            if not is_impl:
                return f"{MODULE}:{name}"
            self._entries[name] = f"{MODULE}:{name}"
            return name
        if isinstance(value, Mapping):
            return {key: self._named(each, is_impl=key == "impl") for key, each in value.items()}
        if isinstance(value, Iterable) and not isinstance(value, str):
            if len(listed := list(islice(value, MAX_CASES + 1))) > MAX_CASES:
                raise UsageError(f"more than {MAX_CASES:,} values: shorten that axis")
            return [self._named(each, is_impl=is_impl) for each in listed]
        return value

    def _name(self, function: Callable[..., Any]) -> str:
        from attnbench.measure.sending import pickled  # which reading results can do without

        if id(function) not in self._names:
            plain = function.func if isinstance(function, partial) else function
            stem = re.sub(r"\W", "", getattr(plain, "__name__", type(plain).__name__))
            stem = stem if isinstance(plain, type) and issubclass(plain, Operator) else stem.lower()
            numbered = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            name = next(name for name in numbered if name not in self._taken)
            self._taken.add(name)
            self._names[id(function)] = name, function
            try:
                self.sent[f"{MODULE}:{name}"] = pickled(function, self.survey.meet)
            except Exception as error:  # each type that cannot be pickled has an error of its own
                raise UsageError(
                    f"{name} cannot be sent to a worker ({error}). Move it to a module, or "
                    "have a function under @functools.cache make that object: torch.compile(f), say"
                ) from error
        return self._names[id(function)][0]
