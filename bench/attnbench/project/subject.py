"""The code under test: where it lies, and which interpreter and card run it."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from attnbench.core.caller import Caller

# In the reason of a skip whose function was not found. The gate tells that from a refusal.
ABSENT = "is not at this commit"
# Ends the reason of a skip that only a peer or an `optional` kernel is allowed.
NOT_INSTALLED = "is not installed"


@dataclass(frozen=True, kw_only=True)
class FilesUsed:
    """What a worker has taken from the disk, by real path."""

    code: frozenset[str] = frozenset()  # modules and shared libraries
    data: frozenset[str] = frozenset()  # read, or named to another program

    def __or__(self, other: "FilesUsed") -> "FilesUsed":
        return FilesUsed(code=self.code | other.code, data=self.data | other.data)


@dataclass(frozen=True, kw_only=True)
class Subject:
    roots: tuple[Path, ...] = ()
    # Top-level modules that are imported from `roots` or not at all.
    pinned: frozenset[str] = frozenset()
    python: str = sys.executable
    card: int = 0  # as CUDA numbers them
    # A commit may predate a function, which is a skip. In the work tree it is a mistake.
    skip_missing: bool = False
    # Whether workers keep track of the files that they read.
    watched: bool = False
    # torch keeps a JIT extension under its name alone, so versions must not share this folder.
    extensions: Path | None = None
    # From Python: the caller's `sys.path`, and its functions, pickled, by "module:function".
    search_path: tuple[str, ...] = ()
    functions: tuple[tuple[str, bytes], ...] = ()
    caller: Caller = Caller()  # noqa: RUF009 (it is frozen)

    @classmethod
    def at(
        cls,
        roots: Iterable[Path],
        *,
        also_pin: Iterable[str] = (),
        python: str = sys.executable,
        skip_missing: bool = False,
    ) -> "Subject":
        """`also_pin` names modules of other versions of the subject, which this one may lack."""
        roots = tuple(root.resolve() for root in roots)
        pinned = top_level_modules(roots) | set(also_pin)
        return cls(roots=roots, pinned=pinned, python=python, skip_missing=skip_missing)

    def owns(self, module: str) -> bool:
        return module.partition(".")[0] in self.pinned


@dataclass(frozen=True, kw_only=True)
class CopiedSubject(Subject):
    """Runs in its copy, or a relative path would lead compiled code into the work tree, unseen."""

    folder: Path


def top_level_modules(roots: Iterable[Path]) -> frozenset[str]:
    names = {
        entry.name.partition(".")[0]
        for root in roots
        if root.is_dir()
        for entry in root.iterdir()
        if _is_importable(entry)
    }
    # The harness is the ruler, so it never comes from the commit under test.
    return frozenset(names - {"attnbench"} - sys.stdlib_module_names)


def _is_importable(entry: Path) -> bool:
    if not entry.is_dir():
        return entry.suffix in (".py", ".so") and entry.name.partition(".")[0].isidentifier()
    if (entry / "__init__.py").exists():
        return entry.name.isidentifier()
    # A bare folder named `triton` or `torch` holds code for that library, and is not it.
    is_namespace = entry.name.isidentifier() and entry.name not in ("torch", "triton", "numpy")
    return is_namespace and not (entry / "pyvenv.cfg").exists() and any(entry.rglob("*.py"))
