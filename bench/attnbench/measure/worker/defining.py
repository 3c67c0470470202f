"""Makes a copy of a user's `Operator` that needs none of the modules under test."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from types import FunctionType

import cloudpickle

from attnbench.core.case import Case
from attnbench.core.digest import digest
from attnbench.core.nodes import fold
from attnbench.core.operator import Operator
from attnbench.core.results import CaseFailed
from attnbench.core.spec import Definition
from attnbench.core.values import KnobValue
from attnbench.measure.sending import pickled
from attnbench.measure.worker.pinning import resolve
from attnbench.project.subject import Subject

_TAKEN = {*dir(Case), *(each.name for each in fields(Case))}
_TAKEN |= {"op", "pass", "timing", "sweep", "include", "exclude"}


def define(subject: Subject, target: str) -> Definition:
    found = resolve(subject, target, ())
    if not (isinstance(found, type) and issubclass(found, Operator)):
        raise CaseFailed("error", f"{target} is no subclass of attnbench.Operator")
    if lacking := sorted(found.__abstractmethods__):
        raise CaseFailed("error", f"{target} must define {' and '.join(lacking)}")
    if not isinstance(found.axes, Mapping):
        raise CaseFailed("error", f"{target}: `axes` must be a dict from a name to its default")
    if isinstance(found.outputs, str) or isinstance(found.in_place, str):
        raise CaseFailed("error", f"{target}: `outputs` and `in_place` must be tuples of names")
    taken = {*_TAKEN}
    for name, default in found.axes.items():
        if not str(name).isidentifier() or fold(name) in taken:
            raise CaseFailed("error", f"{target} cannot have an axis {name!r}: pick another name")
        taken.add(fold(name))  # sweeps ignore letter case
        if not isinstance(default, KnobValue) or "/" in str(default):
            why = f"the default of {name} must be a number, a word or a bool, not {default!r}"
            raise CaseFailed("error", f"{target}: {why}")
    home = found.__module__.partition(".")[0]
    for name, module in list(sys.modules.items()):
        if subject.owns(name) or name.partition(".")[0] == home:
            cloudpickle.register_pickle_by_value(module)
    met: list[object] = []
    try:
        copy = pickled(found, met.append)
    except Exception as error:  # each type that cannot be pickled has an error of its own
        why = f"{target} uses something that cannot be copied to a worker ({error})"
        raise CaseFailed("error", f"{why}: make that inside the method which needs it") from None
    copied = cloudpickle.list_registry_pickle_by_value()
    code = (each for each in met if isinstance(each, type | FunctionType))
    sources = sorted(_source(each) for each in code if each.__module__ in copied)
    axes = tuple(found.axes.items())
    return Definition(target=target, axes=axes, digest=digest(sources), pickled=copy)


def _source(code: type | FunctionType) -> str:
    with suppress(OSError, TypeError):  # a notebook's class has none
        return inspect.getsource(code)
    return ""
