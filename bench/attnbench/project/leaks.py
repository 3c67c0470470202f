"""Finds the files that a version ran, but that did not come from that version."""

import filecmp
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attnbench.project.checkout import FOR_A_COMPILER, Checkout
from attnbench.project.git import git, git_list
from attnbench.project.subject import FilesUsed

HARNESS = Path(__file__).resolve().parents[1]
PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})
CACHE_VARIABLES = (
    "TRITON_CACHE_DIR",
    "TRITON_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "XDG_CACHE_HOME",
    "TMPDIR",
)
# Packaging tools write these, and a package that imports without one runs the same kernels.
VERSION_FILES = frozenset({"_version.py", "version.py", "__version__.py"})


def leak_from_work_tree(checkout: Checkout, used: FilesUsed) -> str | None:
    """An editable install, PYTHONPATH or a plain path can each lead there."""
    if checkout.top == checkout.repo:
        return None
    tracked = checkout.tree.files if checkout.tree else {}

    def strays(files: frozenset[str]) -> Iterator[str]:
        for path in _in_repository(checkout, files):
            name = path.relative_to(checkout.repo).as_posix()
            if name in tracked or not is_tool(checkout.repo, path):
                yield name

    for name in strays(used.code):
        return (
            f"{name} would come from the work tree at every commit: "
            f"{_advice(checkout, checkout.repo / name)}"
        )
    for name in strays(used.data | checkout.read_by_build | frozenset(_spelt_out(checkout, used))):
        if _differs_in_work_tree(checkout, name):
            return (
                f"{name} is read from the work tree, where it is not as {checkout.commit[:8]} has "
                "it: find it from the `__file__` of a module in `sources`, or in a build by a "
                "relative path"
            )
    return None


def _spelt_out(checkout: Checkout, used: FilesUsed) -> Iterator[str]:
    """The files of the work tree that the commit's code names: compiled code opens them unseen."""
    sources = [name for name in used.data if name.endswith(FOR_A_COMPILER)]
    own = (name for name in (*used.code, *sources) if name.startswith(f"{checkout.top}/"))
    for place in {place for name in own for place in _strings_under(checkout.repo, Path(name))}:
        if place.is_file():
            yield str(place)
        elif checkout.tree:  # a folder of headers, say
            files = (checkout.repo / name for name in checkout.tree.files)
            found = (file for file in files if file.suffix in FOR_A_COMPILER)
            yield from (str(one) for one in found if one.is_relative_to(place) and one.is_file())


def _strings_under(folder: Path, file: Path) -> Iterator[Path]:
    """The paths that start a string or follow a compiler's option, in source or in a library."""
    pattern = re.escape(os.fsencode(folder)) + rb"""(/[^"'\0\s]{0,200})?(?=["'\0\s])"""
    with (
        suppress(OSError, ValueError),  # the second for an empty file
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        for found in re.finditer(pattern, content):
            if content[found.start() - 1] in b"\"'\0IL":
                yield Path(os.path.normpath(os.fsdecode(found[0])))


def _differs_in_work_tree(checkout: Checkout, name: str) -> bool:
    if (checkout.top / name).is_file():
        return not filecmp.cmp(checkout.top / name, checkout.repo / name, shallow=False)
    if checkout.tree is None:
        return False
    if name in checkout.tree.files:  # it was left out, as no input of the build
        return git(checkout.repo, "hash-object", "--", name) != checkout.tree.files[name][1]
    return bool(git_list(checkout.repo, "ls-files", "-z", "--", f":(literal){name}"))


def leak_of_ignored_code(checkout: Checkout, used: FilesUsed) -> str | None:
    """Only the work tree has what git ignores, so a commit would run something else."""
    if checkout.top != checkout.repo:
        return None
    names = [
        path.relative_to(checkout.repo).as_posix()
        for path in _in_repository(checkout, used.code)
        if path.name not in VERSION_FILES and not is_tool(checkout.repo, path)
    ]
    for name in ignored_files(checkout, names):
        return (
            f"the work tree runs {name}, which git ignores, so that no commit has it: commit it, "
            f'or make it in a "build_command" in {checkout.project.config_name}'
        )
    return None


def ignored_files(checkout: Checkout, names: list[str]) -> list[str]:
    """Those among or under `names`."""
    paths = [f":(literal){name or '.'}" for name in names if not name.startswith("../")]
    options = "-z", "--others", "--ignored", "--exclude-standard"
    return git_list(checkout.repo, "ls-files", *options, "--", *paths) if paths else []


def _in_repository(checkout: Checkout, files: frozenset[str]) -> list[Path]:
    paths = sorted(Path(file) for file in files if file.startswith(f"{checkout.repo}/"))
    # A checkout may itself lie in the work tree, under asv's `env_dir`.
    exempt = [HARNESS] if checkout.top == checkout.repo else [HARNESS, checkout.top]
    return [path for path in paths if not any(path.is_relative_to(one) for one in exempt)]


def is_tool(top: Path, path: Path) -> bool:
    """Whether it belongs to an environment or a compiler's cache that is kept in the work tree."""
    caches = {Path(os.environ[name]).resolve() for name in CACHE_VARIABLES if os.environ.get(name)}
    return any(
        folder.name.startswith(".")
        or folder.name in PACKAGE_FOLDERS
        or folder in caches
        or (folder / "pyvenv.cfg").exists()
        or (folder / "conda-meta").exists()
        for folder in path.parents[: len(path.relative_to(top).parts) - 1]
    )


def _advice(checkout: Checkout, path: Path) -> str:
    folder = next(one for one in path.parents if not (one / "__init__.py").exists())
    root = checkout.repo / checkout.project.root.relative_to(checkout.top)
    source = Path(os.path.relpath(folder, root))
    if source in checkout.sources or path.suffix != ".py":
        return "find it from the `__file__` of a module in `sources`, with no absolute path"
    return f'add "{source}" to "sources" in {checkout.project.config_name}'
