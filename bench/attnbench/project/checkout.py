"""A version of the user's repository, laid out where it can be run."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from attnbench.errors import UsageError
from attnbench.project.config import CONFIG_NAME, Project, read_project
from attnbench.project.git import export_commit, git, is_shallow, read_commit, top_of

DEEPEN = (
    "this clone is shallow. Run `git fetch --unshallow`, or check out with `fetch-depth: 0` "
    "(GitHub Actions) or `GIT_DEPTH: 0` (GitLab)"
)


@dataclass(frozen=True, kw_only=True)
class Checkout:
    commit: str
    top: Path
    project: Project  # as this version configures it
    is_work_tree: bool = False
    config_mistake: str | None = None  # why its own configuration could not be used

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
    base = check_out(project, _merge_base(project, base_ref, head_ref or "HEAD"), scratch / "base")
    if head_ref is None:
        return base, work_tree(project, scratch / "head")
    head = check_out(project, resolve_commit(project, head_ref), scratch / "head")
    if head.config_mistake:
        raise UsageError(head.config_mistake)
    return base, head


def _merge_base(project: Project, base_ref: str, head_ref: str) -> str:
    base, head = resolve_commit(project, base_ref), resolve_commit(project, head_ref)
    try:
        return git(project.root, "merge-base", base, head)
    except UsageError:
        why = DEEPEN if is_shallow(project.root) else "they share no history"
        raise UsageError(f"{base_ref} and {head_ref} have no merge base: {why}") from None


def check_out(project: Project, commit: str, destination: Path) -> Checkout:
    """A commit with no usable configuration is taken to be laid out as the work tree is."""
    export_commit(project.root, commit, destination)
    assumed = Checkout(commit=commit, top=destination, project=_moved(project, destination))
    if not (config := assumed.project.root / CONFIG_NAME).is_file():
        return assumed
    try:
        return replace(assumed, project=read_project(config))
    except UsageError as error:
        return replace(assumed, config_mistake=assumed.as_user_knows_it(str(error)))


def work_tree(project: Project, scratch: Path) -> Checkout:
    """Read in place, unless it has to be built: that happens in a copy under `scratch`."""
    top, commit = top_of(project.root), resolve_commit(project, "HEAD")
    if project.asv_config.get("build_command"):
        _copy_unignored(top, scratch)
        top, project = scratch, _moved(project, scratch)
    return Checkout(commit=commit, top=top, project=project, is_work_tree=True)


def _moved(project: Project, top: Path) -> Project:
    return replace(project, root=top.resolve() / project.root.relative_to(top_of(project.root)))


def _copy_unignored(top: Path, destination: Path) -> None:
    listed = git(top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in set(listed.split("\0")) - {""}:
        source, target = top / name, destination / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() or source.is_file():
            shutil.copy2(source, target, follow_symlinks=False)
        elif source.is_dir():  # a submodule
            shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(".git"))
