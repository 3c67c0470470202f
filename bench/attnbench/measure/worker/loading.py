"""Finds a job's function, or else the reason why the job is skipped."""

import os
import pickle
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib import import_module, metadata
from typing import Any

from attnbench.core.caller import in_modes, take_on_changes
from attnbench.core.feature import Feature
from attnbench.core.implementation import REFERENCE, Library
from attnbench.core.results import CaseFailed
from attnbench.core.ruler import Ruler
from attnbench.measure.worker.pinning import resolve, unknown_keywords
from attnbench.measure.worker.seal import lifted
from attnbench.operators import operator_of
from attnbench.project.subject import NOT_INSTALLED, Subject
from attnbench.sweep.model import Job

_REFUSAL = re.compile(
    r"(not|only|un) ?(yet )?support|must be (a multiple|divisible)", re.IGNORECASE
)


def load_implementation(
    subject: Subject, job: Job, ruler: Ruler, keywords: Collection[str]
) -> tuple[Callable[..., Any], str | None]:
    """The function, and its library with the version, unless that is the subject's own code."""
    entry, library = job.implementation, job.implementation.library
    operator = operator_of(job.case)
    if entry == REFERENCE:
        return ruler.reference, None
    if library:
        for name, value in library.variables:
            os.environ.setdefault(name, value)
    if library or entry.optional:
        _import_or_skip(subject, entry.subject_module, must_be_it=bool(library))
    if is_users := entry not in operator.implementations.values():
        take_on_changes(subject.caller.changes)
    features = [feature for feature in job.case.active_features if feature.needs_support]
    is_packed = any(feature.packs_requests for feature in features)
    target = entry.packed_call if is_packed and entry.packed_call else entry.target
    function = resolve(
        subject, target, [each for each in keywords if each not in operator.optional]
    )
    features = [feature for feature in features if feature.name not in entry.adapts]
    lacking = [what for each in features if (what := _lacks(job, function, each))]
    lacking += unknown_keywords(function, keywords) or ()
    if lacking:
        raise CaseFailed("skipped", f"{job.case.impl} does not support {' or '.join(lacking)}")
    if entry.adapter and entry.is_adapted(job.case):
        function = partial(entry.adapter, function)
    if is_users:
        modes = subject.caller.modes
        if job.case.pass_ != "forward":
            modes = replace(modes, has_gradients=True)
        function = in_modes(
            function, modes if job.case.device == "cuda" else replace(modes, device="cpu")
        )
    return function, _describe(library) if library and not subject.owns(library.module) else None


def ruler_for(subject: Subject, job: Job) -> Ruler:
    def find_function(target: str) -> Any:
        if job.definition and target == job.case.op:
            return pickle.loads(job.definition.pickled)
        with lifted:
            take_on_changes(subject.caller.changes)
            return resolve(subject, target, ())

    ruler = operator_of(job.case).ruler(job.case, job.implementation, cache(find_function))
    lifted.cover()
    return ruler


def is_refusal(subject: Subject, job: Job, error: BaseException) -> bool:
    """Peers refuse a case with errors of any type, and what a build leaves out is not announced."""
    entry = job.implementation
    if entry.optional and _is_missing_library(subject, error):
        return True
    is_an_objection = isinstance(error, RuntimeError | AssertionError | ValueError)
    message = str(error).partition("\n")[0]
    return (
        bool(entry.library and is_an_objection and _REFUSAL.search(message))
        and "CUDA error" not in message
    )


def _is_missing_library(subject: Subject, error: BaseException) -> bool:
    return isinstance(error, ModuleNotFoundError) and not subject.owns(error.name or "")


def _import_or_skip(subject: Subject, module: str, *, must_be_it: bool) -> None:
    """A peer that is installed and cannot be imported is an error, and so is a missing source."""
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        is_absent = f"{module}.".startswith(f"{error.name}.")
        if _is_missing_library(subject, error) and (is_absent or not must_be_it):
            raise CaseFailed("skipped", f"{error.name} {NOT_INSTALLED}") from None
        if must_be_it:
            raise


def _lacks(job: Job, function: Callable[..., Any], feature: Feature) -> str | None:
    """The feature's name if it is not supported, with the keywords that would make it so."""
    entry = job.implementation
    name = feature.name if job.case.feature(feature.name) else f"dtype: {job.case.dtype}"
    if entry.supports is not None or entry.prepare:
        if feature.name not in (entry.supports or ()):
            return name
        if entry.prepare:
            return None
    wanted = feature.keywords(job.case)
    missing = unknown_keywords(function, wanted)
    if missing is None and entry.supports is None:
        return name
    if not missing:
        return None
    return name if len(missing) == len(wanted) else f"{name} (it takes no {', '.join(missing)})"


@cache
def _describe(library: Library) -> str:
    for distribution in library.distributions:
        with suppress(metadata.PackageNotFoundError):
            return f"{distribution} {metadata.version(distribution)}"
    version = getattr(import_module(library.module), "__version__", "unknown")
    return f"{library.distributions[0]} {version}"
