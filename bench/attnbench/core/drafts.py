"""Writing a file or a folder whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from attnbench.core.errors import AttnbenchError, UsageError
from attnbench.core.scratch import Scratch

STORE_IS_INTACT = ". What was stored before is intact."


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the file's place unless the block raises."""
    with Scratch(path.parent) as scratch:
        draft = scratch / "draft"  # not .json, which readers glob for
        yield draft
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)


def check_writable(path: Path) -> None:
    """Refuses a bad path now, rather than after minutes of measuring."""
    with naming_failures(path, UsageError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UsageError(f"cannot write {path}: it is a folder, or read-only")


def is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`replacing`, for a path that the user gave, which may be a link or /dev/stdout."""
    with (
        naming_failures(path),
        nullcontext(path) if is_stream(path) else replacing(path.resolve()) as draft,
    ):
        yield draft


def write_text(path: Path, text: str) -> None:
    with writing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace", newline="")


@contextmanager
def naming_failures(
    path: Path, kind: type[AttnbenchError] = AttnbenchError, after: str = ""
) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise kind(f"cannot write {path}: {error.strerror}{after}") from None


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Gives an empty folder to fill, which takes the old one's place unless the block raises."""
    path = path.resolve()
    with Scratch(path.parent) as scratch:
        draft, old = scratch / "draft", scratch / "old"
        draft.mkdir()
        yield draft
        try:
            if path.is_dir():
                path.rename(old)
            draft.rename(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)
