"""Builds a checkout by its own `build_command`, unless the same content has been built before."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from attnbench.errors import UsageError
from attnbench.project.build_cache import cached_build, temporary_build
from attnbench.project.build_command import BuildFailed, build_commands, run_build
from attnbench.project.checkout import BYTES_COPIED, Checkout, ExportFailed
from attnbench.project.export import export, make_repositories, twins_in_work_tree
from attnbench.project.toolchain import describe_toolchain
from attnbench.project.tree import Tree, tree_at_hand

# A build may read these, as setup.py does the README, but they make no kernel differ.
PROSE = (".md", ".rst")
_ABSOLUTE_PATH = re.compile(r"""/[^\s:;,"']*""")


def built(checkout: Checkout, *, python: str = sys.executable) -> Checkout:
    """A built copy, which lasts while the result is held. With nothing to build, `checkout`."""
    project, commands = checkout.project, build_commands(checkout.project)
    wanted = checkout.prefixes(project.sources)
    if commands:
        inputs = project.build_inputs
        wanted = ("",) if inputs is None else checkout.prefixes([*checkout.sources, *inputs])
    if gap := checkout.gap_under(wanted):
        raise BuildFailed(f"the export failed: {gap}")
    if not commands:
        return checkout

    tree = checkout.tree or tree_at_hand(checkout.repo)
    files = _inputs(checkout, tree, wanted)
    linked = {
        name: twin
        for name, twin in twins_in_work_tree(tree).items()
        if name in files and twin.is_file() and twin.stat().st_size > BYTES_COPIED
        if not name.startswith(_build_outputs(checkout))
    }

    def build(top: Path) -> None:
        try:
            export(tree, top, written=files.keys() - linked.keys(), linked=linked)
            make_repositories(tree, top)
        except (OSError, UsageError) as error:
            raise ExportFailed(f"cannot export {checkout.commit[:8]}: {error}") from None
        if checkout.is_work_tree and files != _inputs(
            checkout, tree_at_hand(checkout.repo), wanted
        ):
            raise ExportFailed("the work tree changed while it was being copied: try again")
        environ = _redirected(os.environ, checkout.repo, top, tree)
        root = checkout.settings_folder or checkout.moved_to(top).project.root
        run_build(replace(project, root=root), top, checkout.commit, python=python, environ=environ)

    if checkout.settings_folder and _mention(commands, "conf_dir"):
        lease = temporary_build(build)  # it reads the work tree, whose content is not in the key
    else:
        key = _key(checkout, files, linked, python)
        lease = cached_build(project, key, build)
    return replace(checkout.moved_to(lease.top), linked=linked, lease=lease)


def _redirected(environ: Mapping[str, str], repo: Path, top: Path, tree: Tree) -> dict[str, str]:
    """With `CFLAGS=-I$PWD/include`, every commit would be built from the work tree's headers."""

    def redirect(found: re.Match[str]) -> str:
        path = Path(os.path.realpath(found[0]))
        if not path.is_relative_to(repo):
            return found[0]
        inside = f"{path.relative_to(repo)}/".removeprefix("./")
        is_tracked = any(f"{name}/".startswith(inside) for name in tree.files)
        return str(top / inside) if is_tracked else found[0]

    return {name: _ABSOLUTE_PATH.sub(redirect, value) for name, value in environ.items()}


def _inputs(checkout: Checkout, tree: Tree, wanted: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    project = checkout.project
    sources = checkout.prefixes(checkout.sources)
    reports = tuple(
        folder
        for folder in checkout.prefixes([project.results, project.html])
        if not any(source.startswith(folder) for source in sources)
    )
    return {
        name: content
        for name, content in tree.files.items()
        if f"{name}/".startswith(wanted) and not name.startswith(reports)
        if "__pycache__/" not in name
    }


def _build_outputs(checkout: Checkout) -> tuple[str, ...]:
    """Where a build writes, which through a link would be into the work tree."""
    return tuple(source for source in checkout.prefixes(checkout.sources) if source)


def _key(
    checkout: Checkout, files: dict[str, tuple[str, str]], linked: dict[str, Path], python: str
) -> str:
    project, commands = checkout.project, build_commands(checkout.project)
    named = checkout.prefixes(project.build_inputs or ())

    def counts(name: str) -> bool:
        is_idle = name.endswith(PROSE) or checkout.is_sweep(name)
        return not is_idle or f"{name}/".startswith(named) or _mention(commands, Path(name).name)

    facts = (
        sorted(item for item in files.items() if counts(item[0])),
        sorted(map(str, linked.values())),
        commands,
        checkout.prefixes([Path()]),
        project.asv_config.get("repo_subdir", ""),
        checkout.commit
        if _mention(commands, "{commit}") or _mention(commands, "ASV_COMMIT")
        else "",
        describe_toolchain(commands, checkout.top, files, python),
    )
    return hashlib.blake2b(ascii(facts).encode(), digest_size=12).hexdigest()


def _mention(commands: list[str], text: str) -> bool:
    return any(text.lower() in command.lower() for command in commands)
