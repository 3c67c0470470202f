"""What the caller has changed in its modules since it imported them.

A worker imports each module afresh. So another process does that first, and whatever differs
between its modules and ours is sent along.
"""

import dis
import math
import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CellType, CodeType
from typing import Any, NamedTuple

from attnbench.api.fingerprints import (
    Fingerprint,
    Survey,
    full_name,
    is_users,
    of_fresh_imports,
    parts_of,
)
from attnbench.core.caller import Change
from attnbench.core.errors import UsageError
from attnbench.core.results import CaseFailed
from attnbench.measure.process import WorkerProcess
from attnbench.measure.sending import pickled
from attnbench.operators import OPERATORS
from attnbench.project.subject import Subject


class _Unsendable(NamedTuple):
    path: tuple[Any, ...]


def changes_since_import(survey: Survey) -> list[Change]:
    """Raises `UsageError` if a worker could not be given what this process has."""
    ours = survey.finish()
    _refuse_replaced_functions(survey.codes)
    if not ours:
        return []
    fresh = _imported_afresh([name for name in sys.modules if name in survey.met])
    found: list[Change | _Unsendable] = []
    for name, now in ours.items():
        if isinstance(then := fresh.get(name), Fingerprint):
            found += _within((name,), sys.modules[name], now, then)
        elif then and is_users(name) and not then.startswith(ModuleNotFoundError.__name__):
            raise UsageError(f"a worker could not import {name} as it is on disk ({then})")
    # A function that fills a global with, say, a compiled kernel will do so in the worker too.
    lost = {each.path[1] for each in found if isinstance(each, _Unsendable)}
    refilled = {name for names in map(_assigned, survey.codes) if names & lost for name in names}
    changes = []
    for each in (each for each in found if each.path[1] not in refilled):
        if isinstance(each, _Unsendable):
            raise UsageError(
                f"{_spelt(each.path)} was changed here, to something that cannot be sent to a "
                "worker: make that change in the module's file"
            )
        changes.append(each)
    return changes


def _refuse_replaced_functions(codes: list[CodeType]) -> None:
    """Libraries offer themselves that way. In a worker it would be torch's own again."""
    torch = sys.modules.get("torch")
    for name in (name for each in OPERATORS.values() for name in each.torch_functions):
        is_own = not torch or getattr(torch.nn.functional, name) is getattr(torch._C._nn, name)
        if not is_own and any(name in code.co_names for code in codes):
            raise UsageError(f"torch's {name} has been replaced here: call its replacement by name")


def _imported_afresh(names: list[str]) -> dict[str, Fingerprint | str]:
    worker = WorkerProcess(Subject(), "cpu", variables=os.environ)
    try:
        fingerprints: dict[str, Fingerprint | str] = worker.request(
            "call", of_fresh_imports, list(map(str, sys.path)), names, timeout=math.inf
        )
    except CaseFailed as failure:
        why = f"importing {', '.join(names)} ends the process: {failure.reason}"
        raise UsageError(why) from None
    finally:
        worker.kill()
    return fingerprints


def _within(
    path: tuple[Any, ...], holder: Any, now: Fingerprint, then: Fingerprint
) -> Iterator[Change | _Unsendable]:
    for key, value in parts_of(holder).items():
        ours, theirs = now.parts.get(key), then.parts.get(key)
        if ours and not (theirs and theirs.digest == ours.digest):
            for each in _at((*path, key), value, ours, theirs):
                is_cached = isinstance(holder, dict) and key not in then.parts
                if not (is_cached and isinstance(each, _Unsendable)):
                    yield each


def _at(
    path: tuple[Any, ...], value: Any, now: Fingerprint, then: Fingerprint | None
) -> Iterator[Change | _Unsendable]:
    module = sys.modules[path[0]]
    if isinstance(value, CodeType):
        if type(module.__loader__) is SourceFileLoader:  # others, such as pytest's, rewrite code
            raise _edited(path)
        return
    if getattr(value, "__dict__", {}).get("__name__") == _spelt(path):
        return  # a submodule, which is compared by itself
    is_alike = then is not None and now.label == then.label
    is_defined_here = callable(value) or hasattr(value, "fn")
    if is_defined_here and f"{_spelt(path)}.".startswith(f"{full_name(value)}."):
        if not is_alike:  # its pickle would only name it
            raise _edited(path)
    elif _can_be_sent(value) and not isinstance(value, CellType):
        yield Change(path, value)
        return
    if then and (is_alike or isinstance(value, dict | CellType)):
        yield from _within(path, value, now, then)
    else:
        yield _Unsendable(path)


def _edited(path: tuple[Any, ...]) -> UsageError:
    return UsageError(
        f"this process and {sys.modules[path[0]].__file__} have different versions of {path[1]}. "
        f"If you edited the file, call importlib.reload({path[0]}), and pass the new function"
    )


def _can_be_sent(value: Any) -> bool:
    try:
        pickled(value)
    except Exception:  # each type that cannot be pickled has an error of its own
        return False
    return True


def _assigned(code: CodeType) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_GLOBAL"}


def _spelt(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
