"""Builds a checkout by its own `build_command`, unless that would come out as it did before."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from attnbench.core.errors import UsageError
from attnbench.core.results import Environment
from attnbench.project import outside
from attnbench.project.build_cache import cached_build, temporary_build
from attnbench.project.build_command import BuildFailed, build_commands, run_build
from attnbench.project.checkout import PROSE, Checkout, ExportFailed
from attnbench.project.export import export, make_repositories
from attnbench.project.git import git
from attnbench.project.tree import Tree, tree_at_hand

_ABSOLUTE_PATH = re.compile(r"""/[^\s:;,"']*""")


def built(checkout: Checkout, machine: Environment, *, python: str = sys.executable) -> Checkout:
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

    def build(top: Path, launcher: Sequence[str]) -> None:
        try:
            export(tree, top, written=files.keys(), repo=checkout.repo)
            make_repositories(tree, top)
        except (OSError, UsageError) as error:
            raise ExportFailed(f"cannot export {checkout.commit[:8]}: {error}") from None
        if checkout.is_work_tree and files != _inputs(
            checkout, tree_at_hand(checkout.repo), wanted
        ):
            raise ExportFailed("the work tree changed while it was being copied: try again")
        root = checkout.settings_folder or checkout.moved_to(top).project.root
        run_build(
            replace(project, root=root),
            top,
            checkout.commit,
            python=python,
            environ=_redirected(os.environ, checkout.repo, top, tree),
            launcher=launcher,
        )

    if checkout.settings_folder and _mention(commands, "conf_dir"):
        lease = temporary_build(build)  # it reads the work tree, whose content is not in the key
    else:
        extras = _seldom_read(checkout, files)
        always = {name: content for name, content in files.items() if name not in extras}
        lease = cached_build(project, _key(checkout, always, python, machine), extras, build)
    paths = (lease.top / name for name in lease.read)
    read = frozenset(map(os.path.realpath, filter(os.path.isfile, paths)))
    return replace(checkout.moved_to(lease.top), lease=lease, read_by_build=read)


def _redirected(environ: Mapping[str, str], repo: Path, top: Path, tree: Tree) -> dict[str, str]:
    """With `CFLAGS=-I$PWD/include`, every commit would be built from the work tree's headers."""

    def redirect(found: re.Match[str]) -> str:
        path = Path(os.path.realpath(found[0]))
        if not path.is_relative_to(repo):
            return found[0]
        inside = f"{path.relative_to(repo)}/".removeprefix("./")
        is_tracked = any(f"{name}/".startswith(inside) for name in tree.files)
        return str(top / inside) if is_tracked else found[0]

    # In a git hook, these would aim the build's `git clean` at the user's repository.
    of_the_repository = git(repo, "rev-parse", "--local-env-vars").split()
    return {
        name: _ABSOLUTE_PATH.sub(redirect, value)
        for name, value in environ.items()
        if name not in of_the_repository or name.startswith("GIT_CONFIG")
    }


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


def _seldom_read(checkout: Checkout, files: dict[str, tuple[str, str]]) -> dict[str, str]:
    """The content of files that often change, and that count only for a build that opens them."""
    idle = (name for name in files if name.endswith(PROSE) or checkout.is_sweep(name))
    tags = git(checkout.repo, "for-each-ref", "refs/tags")
    return {".git/HEAD": f"{checkout.commit} {tags}", **{name: files[name][1] for name in idle}}


def _key(
    checkout: Checkout, files: dict[str, tuple[str, str]], python: str, machine: Environment
) -> str:
    project, commands = checkout.project, build_commands(checkout.project)
    names_commit = _mention(commands, "{commit}") or _mention(commands, "ASV_COMMIT")
    facts = (
        sorted(files.items()),
        commands,
        checkout.prefixes([Path()]),
        project.asv_config.get("repo_subdir", ""),
        checkout.commit if names_commit else "",
        (str(Path(python).absolute().parent), machine.gpu, machine.cpu),
        outside.variables(os.environ, commands),
    )
    return hashlib.blake2b(ascii(facts).encode(), digest_size=12).hexdigest()


def _mention(commands: list[str], text: str) -> bool:
    return any(text.lower() in command.lower() for command in commands)
