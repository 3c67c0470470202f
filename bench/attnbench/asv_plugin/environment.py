"""asv's `"environment_type": "attnbench"`: the installed Python, and a checkout of each commit."""

import fcntl
import os
import sys
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.environment import Environment
from asv.repo import get_repo

from attnbench.errors import UsageError
from attnbench.measure.environment import environment_name, probe_environment
from attnbench.measure.subject import Subject, top_level_modules
from attnbench.project.build import BuildFailed, build_checkout
from attnbench.project.config import CONFIG_NAME
from attnbench.project.git import Commit, read_commit
from attnbench.suite import asv_project

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class CheckoutEnvironment(Environment):
    """Installs nothing: a commit's `sources` are built in place, and imported from there."""

    tool_name = "attnbench"
    matches_python_fallback = False

    def __init__(
        self, conf: Any, python: str, requirements: dict[str, str], variables: dict[Any, str]
    ) -> None:
        if python not in (PYTHON, "same") or requirements or variables:
            raise UsageError(
                f"attnbench measures with what is installed (Python {PYTHON}), so asv's "
                '"pythons" and "matrix" do not apply: run asv from each environment instead'
            )
        if conf.install_command:
            raise UsageError(
                f'{CONFIG_NAME}: "install_command" would change your own environment, so it is '
                'not run: have "build_command" build in place, under one of the "sources"'
            )
        super().__init__(conf, PYTHON, {}, {})
        self.project = asv_project()
        self.repo_path = Path(get_repo(conf)._path).resolve()
        self.commit: Commit | None = None
        self.build_failure: str | None = None

    @property
    def name(self) -> str:
        return environment_name(probe_environment())

    @property
    def dir_name(self) -> str:
        return _claim_folder(Path(self._env_dir).resolve(), self.name)

    @property
    def subject(self) -> Subject:
        """Modules that only the work tree has are pinned too, or an editable install lends them."""
        in_work_tree = top_level_modules(self.project.source_roots)
        return Subject.at(self._source_roots(), also_pin=in_work_tree, skip_missing=True)

    def create(self) -> None:
        """`dir_name` has made the folder, and nothing else is needed."""

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        """A failed build does not raise: it is stored as the reason of that commit's cases."""
        if self.commit and self.commit.hash == commit_hash:
            return
        self.commit, self.build_failure = read_commit(self.repo_path, commit_hash), None
        if self.installed_commit_hash == commit_hash:
            return
        self._set_installed_commit_hash(None)
        self.checkout_project(repo, commit_hash)
        try:
            build_checkout(self.project, Path(self._build_root), commit_hash)
        except BuildFailed as failure:
            self.build_failure = str(failure)
            log.error(self.build_failure)
        else:
            self._set_installed_commit_hash(commit_hash)

    def run(self, args: list[str], **options: Any) -> Any:
        """Serves discovery, and ordinary asv benchmarks that lie beside the sweeps."""
        environ = {**options.pop("env", os.environ), **self._global_env_vars}
        roots = [str(root) for root in self._source_roots()]
        # After its first imports, asv's script takes PYTHONPATH off the path, unless this is set.
        environ["ASV_PYTHONPATH"] = os.pathsep.join(roots)
        return util.check_output([sys.executable, *args], env=environ, **options)

    def _source_roots(self) -> list[Path]:
        root = self.project.root
        inside = root.is_relative_to(self.repo_path)
        folder = root.relative_to(self.repo_path) if inside else self._repo_subdir
        return [Path(self._build_root, folder, source) for source in self.project.sources]


@cache
def _claim_folder(env_dir: Path, name: str) -> str:
    """A folder that is this process's until it ends: two runs must not share a checkout."""
    if not env_dir.exists():
        env_dir.mkdir(parents=True, exist_ok=True)
        (env_dir / ".gitignore").write_text("*\n")
    for number in count():
        folder = f"{name}-{number}"
        lock = os.open(env_dir / f"{folder}.lock", os.O_CREAT | os.O_WRONLY, 0o666)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
        else:
            break
    return folder
