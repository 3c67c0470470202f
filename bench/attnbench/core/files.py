"""The files that a sweep names."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from attnbench.core.nodes import Mistake, Node

_found: ContextVar[list[Path]] = ContextVar("found")


@contextmanager
def noting_files() -> Iterator[list[Path]]:
    """Gives a list, which gains each file that `find_file` finds meanwhile."""
    token = _found.set([])
    try:
        yield _found.get()
    finally:
        _found.reset(token)


def find_file(node: Node, name: str, folder: Path, *, in_a_folder: str = "") -> Path:
    """`in_a_folder` is the file that is meant if the name is a folder's."""
    for place in (folder / name, Path(name)):
        try:
            if (path := place.expanduser().absolute()).exists():
                path = path / in_a_folder if path.is_dir() else path
                _found.get([]).append(path)
                return path
        except (OSError, RuntimeError):  # too long for a path, or no such user
            break
    raise Mistake(node.line, f"no file {name!r}, beside the sweep or in the current folder")
