"""A version of the user's repository, laid out where it can be run."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from attnbench.core.errors import AttnbenchError, Exit, UsageError
from attnbench.project.config import CONFIG_NAMES, Project, read_project
from attnbench.project.export import export, left_out_of_work_tree
from attnbench.project.git import git, git_list, is_shallow, read_commit, top_of
from attnbench.project.subject import CopiedSubject, Subject
from attnbench.project.tree import Tree, tree_of_commit
from attnbench.sweep.select import SUFFIXES

DEEPEN = (
    "this clone is shallow. Run `git fetch --unshallow`, or check out with `fetch-depth: 0` "
    "(GitHub Actions) or `GIT_DEPTH: 0` (GitLab)"
)

PROSE = (".md", ".rst")
FOR_A_COMPILER = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")


class ExportFailed(AttnbenchError):
    exit_status = Exit.NO_VERDICT


@dataclass(frozen=True, kw_only=True)
class Checkout:
    commit: str
    top: Path
    project: Project  # as this version configures it
    repo: Path  # the top of the user's work tree
    tree: Tree | None = None  # None for the work tree
    # Those of a later version. They come last, and supply what this one forgot to list.
    later_sources: tuple[Path, ...] = ()
    settings_folder: Path | None = None  # only if this version has no settings of its own
    config_mistake: str | None = None  # why its own could not be used
    lease: object = None  # keeps a build in its cache
    read_by_build: frozenset[str] = frozenset()  # by real path; empty if it was not watched

    @property
    def is_work_tree(self) -> bool:
        return self.tree is None

    @property
    def sources(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys([*self.project.sources, *self.later_sources]))

    @property
    def source_roots(self) -> tuple[Path, ...]:
        return tuple(self.project.root / source for source in self.sources)

    def subject(self, *, also_pin: Iterable[str], python: str = sys.executable) -> Subject:
        subject = Subject.at(self.source_roots, also_pin=also_pin, python=python, skip_missing=True)
        subject = replace(subject, watched=True)
        if self.top == self.repo:
            return subject
        here = self.top / os.path.relpath(Path.cwd(), self.repo)
        is_there = Path.cwd().is_relative_to(self.repo) and here.is_dir()
        folder = next(one for one in (self.project.root, self.top) if one.is_dir())
        subject = replace(subject, extensions=self.top / ".torch-extensions")
        return CopiedSubject(**vars(subject), folder=here if is_there else folder)

    def prefixes(self, paths: Iterable[Path]) -> tuple[str, ...]:
        """Of paths in the settings, as git names them and with a slash at the end."""
        names = (os.path.relpath(self.project.root / path, self.top) for path in paths)
        return tuple("" if name == "." else f"{name}/" for name in names)

    def is_sweep(self, name: str) -> bool:
        if not name.lower().endswith(SUFFIXES):
            return False
        configs = self.project.configs
        return name[: name.rfind("/") + 1] in self.prefixes([configs, configs / "extra"])

    def gap_under(self, prefixes: tuple[str, ...]) -> str | None:
        """Why some of the files there could not be exported."""
        for submodule, reason in self.tree.lacking.items() if self.tree else ():
            if any(submodule.startswith(one) or one.startswith(submodule) for one in prefixes):
                return reason
        return None

    def moved_to(self, top: Path) -> "Checkout":
        root = top / self.project.root.relative_to(self.top)
        return replace(self, top=top, project=replace(self.project, root=root))

    def as_user_knows_it(self, text: str) -> str:
        """With paths into this checkout as git names them."""
        return text.replace(f"{self.top}/", "" if self.is_work_tree else f"{self.commit[:8]}:")


def resolve_commit(project: Project, ref: str) -> str:
    try:
        return read_commit(project.root, ref).hash
    except UsageError as error:
        if is_shallow(project.root):
            fetch = "A clone of one branch also needs `git remote set-branches origin '*'` first"
            raise UsageError(f"{error}: {DEEPEN}. {fetch}") from None
        raise


def lay_out(
    project: Project, base_ref: str, head_ref: str | None, scratch: Path
) -> tuple[Checkout, Checkout]:
    """The merge base and the head. With no `head_ref`, the head is the work tree."""
    name = top_of(project.root).name  # a model is named after the folder of its config.json
    fork = _merge_base(project, base_ref, head_ref or "HEAD")
    base = check_out(project, fork, scratch / "base" / name)
    if head_ref is None:
        return base, work_tree(project)
    head = check_out(project, resolve_commit(project, head_ref), scratch / "head" / name)
    if mistake := head.config_mistake or head.gap_under(head.prefixes(head.project.sources)):
        raise UsageError(mistake)
    return replace(base, later_sources=head.project.sources), replace(head, later_sources=())


def _merge_base(project: Project, base_ref: str, head_ref: str) -> str:
    base, head = resolve_commit(project, base_ref), resolve_commit(project, head_ref)
    try:
        return git(project.root, "merge-base", base, head)
    except UsageError:
        why = DEEPEN if is_shallow(project.root) else "they share no history"
        raise UsageError(f"{base_ref} and {head_ref} have no merge base: {why}") from None


def work_tree(project: Project) -> Checkout:
    top = top_of(project.root)
    return Checkout(commit=resolve_commit(project, "HEAD"), top=top, project=project, repo=top)


def check_out(
    project: Project, commit: str, destination: Path, *, repo: Path | None = None
) -> Checkout:
    """A commit with no usable settings is taken to be laid out as the work tree is.

    `repo` is for asv, whose settings may lie outside the repository that they measure.
    """
    repo, top = repo or top_of(project.root), destination.resolve()
    inside = project.root.is_relative_to(repo)
    folder = project.root.relative_to(repo) if inside else project.asv_config.get("repo_subdir", "")
    assumed = _exported(
        Checkout(
            commit=commit,
            top=top,
            project=replace(project, root=top / folder),
            repo=repo,
            later_sources=project.sources,
            settings_folder=project.root,
        )
    )
    if not (inside and (config := _own_settings(assumed))):
        return assumed
    try:
        own = replace(read_project(config), root=config.parent)
    except UsageError as error:
        return replace(assumed, config_mistake=assumed.as_user_knows_it(str(error)))
    if "attnbench" in project.asv_config and "attnbench" not in own.asv_config:
        return assumed  # plain asv's, from before attnbench was set up
    return replace(assumed, project=own, settings_folder=None)


def _own_settings(checkout: Checkout) -> Path | None:
    """Where the work tree has them or, if the project has moved since, where they were."""
    own = checkout.project.config_name
    names = (own, *CONFIG_NAMES) if own in CONFIG_NAMES else (own,)
    for name in names:
        if (checkout.project.root / name).is_file():
            return checkout.project.root / name
    files = checkout.tree.files if checkout.tree else {}
    moved = [
        checkout.top / file
        for file in files
        if file.rpartition("/")[2] in names and not (checkout.repo / file).exists()
    ]
    return moved[0] if len(moved) == 1 and moved[0].is_file() else None


def _exported(checkout: Checkout) -> Checkout:
    tree = tree_of_commit(checkout.repo, checkout.commit)
    sources = checkout.prefixes(checkout.sources)

    left_out = {
        name
        for name in left_out_of_work_tree(tree)
        if not name.startswith(sources) and not checkout.is_sweep(name)
    }
    try:
        export(tree, checkout.top, written=tree.files.keys() - left_out, repo=checkout.repo)
    except (OSError, UsageError) as error:
        raise ExportFailed(f"cannot export {checkout.commit[:8]}: {error}") from None
    return replace(checkout, tree=tree)


def changed_files(base: Checkout, head: Checkout) -> list[str]:
    """A submodule counts as one. In the work tree, so may a file that was only touched."""
    if not head.is_work_tree:
        return git_list(base.repo, "diff-tree", "-r", "-z", "--name-only", base.commit, head.commit)
    # Plumbing, because `git diff` may refresh the index.
    edited = git_list(base.repo, "diff-index", "-z", "--name-only", base.commit, "--")
    return edited + git_list(base.repo, "ls-files", "-z", "--others", "--exclude-standard")
