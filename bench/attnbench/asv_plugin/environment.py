"""asv's `"environment_type": "attnbench"`: the installed Python, and a checkout of each commit."""

import os
import sys
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.environment import Environment
from asv.repo import get_repo

from attnbench.core.errors import UsageError
from attnbench.core.scratch import Scratch
from attnbench.measure.environment import environment_name, probe_environment
from attnbench.project.build import built
from attnbench.project.build_command import BuildFailed
from attnbench.project.checkout import Checkout, check_out
from attnbench.project.config import CONFIG_NAME
from attnbench.project.git import Commit, read_commit
from attnbench.project.subject import Subject, top_level_modules
from attnbench.suite import asv_project

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class CheckoutEnvironment(Environment):
    """Installs nothing: a commit's `sources` are imported from its checkout, or its build."""

    tool_name = "attnbench"
    matches_python_fallback = False

    def __init__(
        self, conf: Any, python: str, requirements: dict[str, str], variables: dict[Any, str]
    ) -> None:
        if python not in (PYTHON, "same") or requirements or variables:
            raise UsageError(
                f"attnbench measures with what is installed (Python {PYTHON}), so asv's "
                '"pythons", "include" and "matrix" do not apply: run asv from each environment'
            )
        if conf.install_command:
            raise UsageError(
                f'{CONFIG_NAME}: "install_command" would change your own environment, so it is '
                'not run: have "build_command" build in place, under one of the "sources"'
            )
        if conf.uninstall_command:
            raise UsageError(f'{CONFIG_NAME}: nothing is installed, so remove "uninstall_command"')
        if conf.dvcs not in (None, "git", "none"):
            raise UsageError(f'{CONFIG_NAME}: "dvcs" must be git, as attnbench reads no other')
        super().__init__(conf, PYTHON, {}, {})
        self.project = asv_project()
        self.repo_path = Path(get_repo(conf)._path).resolve()
        self.commit: Commit | None = None
        self.checkout: Checkout | None = None
        self.build_failure: str | None = None

    @property
    def name(self) -> str:
        return environment_name(probe_environment())

    @property
    def dir_name(self) -> str:
        return self.name

    @property
    def subject(self) -> Subject:
        """Modules that only the work tree has are pinned too, or an editable install lends them."""
        assert self.checkout
        return self.checkout.subject(also_pin=top_level_modules(self.project.source_roots))

    def create(self) -> None:
        """There is nothing to set up, and a command that only reads must write nothing."""

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        """A failed build does not raise: it is stored as the reason of that commit's cases."""
        if self.commit and self.commit.hash == commit_hash:
            return
        self.commit, self.build_failure = read_commit(self.repo_path, commit_hash), None
        self._folder = _new_folder(Path(self._env_dir))  # the last commit's goes
        self._global_env_vars["ASV_ENV_DIR"] = str(self._folder.path)
        self._set_commit_hash(commit_hash)
        top = self._folder.path / "project"
        self.checkout = check_out(self.project, commit_hash, top, repo=self.repo_path)
        if mistake := self.checkout.config_mistake:
            log.warning(f"The commit's settings are invalid, so the work tree's count: {mistake}")
        try:
            self.checkout = built(self.checkout, probe_environment())
        except BuildFailed as failure:
            self.build_failure = str(failure)
            log.error(self.build_failure)

    def run(self, args: list[str], **options: Any) -> Any:
        """Serves discovery, and ordinary asv benchmarks that lie beside the sweeps."""
        environ = {**options.pop("env", os.environ), **self._global_env_vars}
        roots = [str(root) for root in self.checkout.source_roots] if self.checkout else []
        # After its first imports, asv's script takes PYTHONPATH off the path, unless this is set.
        environ["ASV_PYTHONPATH"] = os.pathsep.join(roots)
        return util.check_output([sys.executable, *args], env=environ, **options)


def _new_folder(env_dir: Path) -> Scratch:
    if not env_dir.exists():
        env_dir.mkdir(parents=True, exist_ok=True)
        (env_dir / ".gitignore").write_text("*\n")
    return Scratch(env_dir)
