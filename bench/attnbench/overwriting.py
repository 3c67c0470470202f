"""Refuses an output that would take the place of something that the user still needs."""

import os
from collections.abc import Iterable
from pathlib import Path

from attnbench.drafts import check_writable
from attnbench.errors import UsageError
from attnbench.project.config import Project
from attnbench.sweep.model import Sweep

# What a kernel imports or compiles is not known until it has run, so no code is ever an output.
_CODE = frozenset({".py", ".pyc", ".so", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp"})


def check_outputs(outputs: Iterable[Path | None], *, inputs: Iterable[Path]) -> None:
    """Raises `UsageError` if an output is an input, code, another output, or not writable."""
    read, written = set(map(_identity, inputs)), set()
    paths = list(filter(None, outputs))
    for path in paths:
        identity, real = _identity(path), Path(os.path.realpath(path))
        if identity in read or (real.suffix in _CODE and os.access(real, os.F_OK)):
            kind = "read by this command" if identity in read else "code"
            raise UsageError(f"{path} is {kind}, and would be overwritten: name another file")
        if identity in written:
            raise UsageError(f"{path} is named twice, and one use would overwrite the other")
        written.add(identity)
    for path in paths:
        check_writable(path)


def files_read(sweeps: Iterable[Sweep], project: Project | None) -> list[Path]:
    config = [project.root / project.config_name] if project else []
    return [*config, *(path for sweep in sweeps for path in sweep.inputs)]


def _identity(path: Path) -> object:
    """The same for every spelling of a file and every link to it, even before it exists."""
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
    except OSError:
        return real
    return status.st_dev, status.st_ino
