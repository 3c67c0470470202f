"""Finds the files that a version ran, but that did not come from that version."""

import filecmp
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote, urlparse

from attnbench.measure.subject import FilesUsed
from attnbench.project.checkout import Checkout, changed_files
from attnbench.project.git import git_list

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
            if name in tracked or not _is_tool(checkout, path):
                yield name

    for name in strays(used.code):
        return (
            f"{name} would come from the work tree at every commit: "
            f"{_advice(checkout, checkout.repo / name)}"
        )
    for name in strays(used.data):
        if _differs_in_work_tree(checkout, name):
            return (
                f"{name} is read from the work tree, where it is not as {checkout.commit[:8]} has "
                "it: find it from the `__file__` of a module in `sources`"
            )
    return None


def _differs_in_work_tree(checkout: Checkout, name: str) -> bool:
    if (checkout.top / name).is_file():
        return not filecmp.cmp(checkout.top / name, checkout.repo / name, shallow=False)
    if checkout.tree is None or name in checkout.tree.files:
        return False  # it was left out as no input of the build
    return bool(git_list(checkout.repo, "ls-files", "-z", "--", f":(literal){name}"))


def leak_of_ignored_code(checkout: Checkout, used: FilesUsed) -> str | None:
    """Only the work tree has what git ignores, so a commit would run something else."""
    if checkout.top != checkout.repo:
        return None
    names = [
        path.relative_to(checkout.repo).as_posix()
        for path in _in_repository(checkout, used.code)
        if path.name not in VERSION_FILES and not _is_tool(checkout, path)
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


def leak_from_install(base: Checkout, head: Checkout, shared: frozenset[str]) -> str | None:
    """`shared` is the code that both sides ran. `pip install .` may have copied it from here."""
    installed: dict[Path, set[str]] = {}
    for file in shared:
        path = Path(file)
        folder = next((one for one in path.parents if one.name in PACKAGE_FOLDERS), None)
        if folder and not path.is_relative_to(HARNESS):
            installed.setdefault(folder, set()).add(path.relative_to(folder).as_posix())
    changed = changed_files(base, head) if installed else []
    for folder, names in installed.items():
        copies = (
            *_copies_of_changed(folder, names, changed, (base, head)),
            *_built_from_changed(folder, names, changed, base.repo),
        )
        for name in copies:
            return (
                f"both sides run {folder / name}, which was installed from this repository: add "
                f'its folder to "sources" in {head.project.config_name}, and if it is compiled, '
                'build it there in a "build_command"'
            )
    return None


def _copies_of_changed(
    folder: Path, names: set[str], changed: list[str], sides: tuple[Checkout, ...]
) -> Iterator[str]:
    versions: dict[str, list[set[bytes]]] = defaultdict(lambda: [set() for _ in sides])
    for file in changed:
        parts = file.split("/")
        for name in names & {"/".join(parts[start:]) for start in range(len(parts))}:
            for side, contents in zip(sides, versions[name], strict=True):
                if (side.top / file).is_file():
                    contents.add((side.top / file).read_bytes())
    for name, (old, new) in versions.items():
        # A file that only one side has was vendored from the install, not the other way round.
        if old and new and (folder / name).read_bytes() in old ^ new:
            yield name


def _built_from_changed(
    folder: Path, names: set[str], changed: list[str], repo: Path
) -> Iterator[str]:
    for distribution in distributions(path=[str(folder)]):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "dir_info" not in origin or origin["dir_info"].get("editable"):
            continue
        source = Path(unquote(urlparse(origin["url"]).path)).resolve()
        if source.is_relative_to(repo) and any(
            (repo / file).is_relative_to(source) for file in changed
        ):
            yield from sorted(names & {file.as_posix() for file in distribution.files or ()})


def _in_repository(checkout: Checkout, files: frozenset[str]) -> list[Path]:
    paths = sorted(Path(file) for file in files if file.startswith(f"{checkout.repo}/"))
    # A checkout may itself lie in the work tree, under asv's `env_dir`.
    exempt = [HARNESS] if checkout.top == checkout.repo else [HARNESS, checkout.top]
    return [path for path in paths if not any(path.is_relative_to(one) for one in exempt)]


def _is_tool(checkout: Checkout, path: Path) -> bool:
    """Whether it belongs to an environment or a compiler's cache that is kept in the work tree."""
    caches = {Path(os.environ[name]).resolve() for name in CACHE_VARIABLES if os.environ.get(name)}
    return any(
        folder.name.startswith(".")
        or folder.name in PACKAGE_FOLDERS
        or folder in caches
        or (folder / "pyvenv.cfg").exists()
        or (folder / "conda-meta").exists()
        for folder in path.parents[: len(path.relative_to(checkout.repo).parts) - 1]
    )


def _advice(checkout: Checkout, path: Path) -> str:
    folder = next(one for one in path.parents if not (one / "__init__.py").exists())
    root = checkout.repo / checkout.project.root.relative_to(checkout.top)
    source = Path(os.path.relpath(folder, root))
    if source in checkout.sources or path.suffix != ".py":
        return "find it from the `__file__` of a module in `sources`, with no absolute path"
    return f'add "{source}" to "sources" in {checkout.project.config_name}'
