"""Makes the subject's modules come from its own checkout, whatever else is installed."""

import inspect
import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from attnbench.core.results import CaseFailed
from attnbench.measure.worker.files_used import watch_files
from attnbench.project.subject import ABSENT, CopiedSubject, Subject

LONGEST_MESSAGE = 500
_PLUMBING = re.compile(r"importlib|attnbench/(core|measure|operators/plain)/")

_unpickled = cache(pickle.loads)  # once, so that it keeps its state as a module would


class _PinnedFinder:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not self._subject.owns(name):
            return None
        spec = PathFinder.find_spec(name, path or [str(root) for root in self._subject.roots])
        if spec is None:
            # Returning None would let an editable install supply the work tree's file.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if spec.submodule_search_locations is not None:
            # A namespace package would otherwise search sys.path again.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec


def pin(subject: Subject) -> None:
    # Bytecode would litter the work tree, and go stale where a checkout is rewritten in a second.
    sys.dont_write_bytecode = True
    sys.meta_path.insert(0, _PinnedFinder(subject))
    sys.path[:0] = subject.search_path
    if isinstance(subject, CopiedSubject):
        os.chdir(subject.folder)
    if subject.extensions:
        os.environ["TORCH_EXTENSIONS_DIR"] = str(subject.extensions)
    if subject.watched:
        watch_files()


def resolve(subject: Subject, target: str, keywords: Iterable[str]) -> Callable[..., Any]:
    """The function that "module:function" names, if the subject has it with these keywords."""

    def missing(what: str) -> CaseFailed:
        if subject.skip_missing:
            return CaseFailed("skipped", f"{target} {ABSENT}: {what}")
        return CaseFailed("error", f"cannot use {target}: {what}")

    module_name, _, function_name = target.partition(":")
    sent = dict(subject.functions).get(target)
    try:
        module = (
            SimpleNamespace(**{function_name: _unpickled(sent)})
            if sent
            else import_module(module_name)
        )
    except (NotImplementedError, MemoryError, CaseFailed):
        raise  # each has a status of its own
    except (Exception, SystemExit) as error:
        lacks = error.name if isinstance(error, ModuleNotFoundError) else None
        if f"{module_name}.".startswith(f"{lacks}."):
            raise missing(f"no module {lacks} in the sources or installed") from None
        raise CaseFailed(
            "error", f"cannot import {target if sent else module_name}: {describe_error(error)}"
        ) from error
    try:
        function: Any = reduce(getattr, function_name.split("."), module)
    except AttributeError:
        raise missing(f"{module_name} has no {function_name}") from None
    if unknown := unknown_keywords(function, keywords):
        raise missing(f"it takes no argument {', '.join(unknown)}")
    return function  # type: ignore[no-any-return]


def describe_error(error: BaseException) -> str:
    """With its last place outside Python's import machinery and our plumbing, if it has one."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [one for one in frames if not _PLUMBING.search(one.filename)]
    frame = (theirs or frames)[-1]
    # Code that was sent to a worker may have lost its file's name.
    place = frame.name if frame.filename.startswith("<") else Path(frame.filename).name
    message = " ".join(str(error).split())[:LONGEST_MESSAGE]
    return f"{type(error).__name__} at {place}:{frame.lineno}: {message}"


def unknown_keywords(function: Callable[..., Any], keywords: Iterable[str]) -> list[str] | None:
    """None if there is no telling, as a compiled function may have no signature."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return None
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return []
    return [keyword for keyword in keywords if keyword not in parameters]
