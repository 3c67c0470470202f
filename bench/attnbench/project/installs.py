"""Finds code that both sides ran, though it is a copy of something that the change edits."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote, urlparse

from attnbench.core.errors import UsageError
from attnbench.project.checkout import FOR_A_COMPILER, Checkout, changed_files
from attnbench.project.git import git
from attnbench.project.leaks import HARNESS, PACKAGE_FOLDERS, is_tool


def leak_from_install(base: Checkout, head: Checkout, shared: frozenset[str]) -> str | None:
    """`shared` is the code that both sides ran. `pip install .` may have copied it from here."""
    installed: dict[Path, set[str]] = {}
    elsewhere = []
    for path in (path for path in map(Path, sorted(shared)) if not path.is_relative_to(HARNESS)):
        if folder := next((one for one in path.parents if one.name in PACKAGE_FOLDERS), None):
            installed.setdefault(folder, set()).add(path.relative_to(folder).as_posix())
        else:
            elsewhere.append(path)
    changed = changed_files(base, head)
    copies = [*_from_another_clone(base, elsewhere, changed)]
    for folder, names in installed.items():
        copies += map(folder.joinpath, _copies_of_changed(folder, names, changed, (base, head)))
        copies += map(folder.joinpath, _built_from_changed(folder, names, changed, base))
    for path in copies:
        return (
            f"both sides run {path}, which was installed from this repository: add its folder to "
            f'"sources" in {head.project.config_name}, and if it is compiled, build it there in a '
            '"build_command"'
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
    folder: Path, names: set[str], changed: list[str], base: Checkout
) -> Iterator[str]:
    for distribution in distributions(path=[str(folder)]):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "dir_info" not in origin or origin["dir_info"].get("editable"):
            continue
        source = Path(unquote(urlparse(origin["url"]).path)).resolve()
        top = base.repo if source.is_relative_to(base.repo) else _top_above(source)
        if top and any((top / file).is_relative_to(source) for file in changed):
            loaded = sorted(names & {file.as_posix() for file in distribution.files or ()})
            yield from loaded if loaded and _is_clone(top, base) else ()


def _from_another_clone(base: Checkout, paths: list[Path], changed: list[str]) -> Iterator[Path]:
    """An editable install or PYTHONPATH may lead there."""
    edits_compiled_code = any(name.endswith(FOR_A_COMPILER) for name in changed)
    for path in paths:
        if (top := _top_above(path)) and top != base.repo and not is_tool(top, path):
            is_edited = path.relative_to(top).as_posix() in changed
            is_stale = is_edited or (edits_compiled_code and ".so" in path.suffixes)
            if is_stale and _is_clone(top, base):
                yield path


def _top_above(path: Path) -> Path | None:
    return next((one for one in (path, *path.parents) if os.path.lexists(one / ".git")), None)


def _is_clone(top: Path, base: Checkout) -> bool:
    """Whether it has this repository's first commit."""
    first = git(base.repo, "rev-list", "--first-parent", "--max-parents=0", base.commit)
    try:
        git(top, f"--git-dir={top / '.git'}", "cat-file", "-e", first)
    except UsageError:
        return False
    return True
