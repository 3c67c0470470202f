"""Refuses an output that would take the place of something that the user still needs."""

import os
from collections.abc import Iterable
from pathlib import Path

from attnbench.core.drafts import check_writable
from attnbench.core.errors import UsageError
from attnbench.project.checkout import FOR_A_COMPILER
from attnbench.project.config import CONFIG_NAMES, Project
from attnbench.sweep.model import Sweep
from attnbench.sweep.select import SUFFIXES

# What some command reads, and none writes as its output.
_KEPT = {
    "code": [f"*{suffix}" for suffix in (".py", ".pyc", ".so", *FOR_A_COMPILER)],
    "a sweep or other settings": [f"*{suffix}" for suffix in SUFFIXES] + [*CONFIG_NAMES],
    "a file of tensors": ["*.safetensors"],
    "part of a history": ["records/*.jsonl"],
}


def check_outputs(outputs: Iterable[Path | None], *, inputs: Iterable[Path]) -> None:
    """Raises `UsageError` if an output is still needed, named twice, or not writable."""
    read, written = set(map(_identity, inputs)), set()
    paths = list(filter(None, outputs))
    for path in paths:
        identity, real = _identity(path), Path(os.path.realpath(path))
        if kind := "read by this command" if identity in read else _kind_of(real):
            raise UsageError(f"{path} is {kind}, and would be overwritten: name another file")
        if identity in written:
            raise UsageError(f"{path} is named twice, and one use would overwrite the other")
        written.add(identity)
    for path in paths:
        check_writable(path)


def files_read(sweeps: Iterable[Sweep], project: Project | None) -> list[Path]:
    config = [project.root / project.config_name] if project else []
    return [*config, *(path for sweep in sweeps for path in sweep.inputs)]


def _kind_of(path: Path) -> str | None:
    kinds = (kind for kind, patterns in _KEPT.items() if any(map(path.match, patterns)))
    return next(kinds, None) if os.access(path, os.F_OK) else None


def _identity(path: Path) -> object:
    """The same for every spelling of a file and every link to it, even before it exists."""
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
    except OSError:
        return real
    return status.st_dev, status.st_ino
