"""What tests of several parts share."""

import os
import subprocess
import sys
from pathlib import Path

from attnbench.core.errors import print_warning
from attnbench.measure.environment import probe_environment
from attnbench.store.files import find_records, read_records

ROOT = Path(__file__).parents[1]
HAS_GPU = probe_environment().gpu is not None


def read_results(folder, warn=print_warning):
    return [stored for paths in find_records(folder) if (stored := read_records(paths, warn))]


class Repo:
    """A temporary git repository, in which the installed programs can be run."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main")
        self.git("config", "user.name", "test")
        self.git("config", "user.email", "test@example.invalid")
        self.git("config", "commit.gpgsign", "false")

    def git(self, *arguments):
        done = self.run("git", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        """A text of None deletes the file."""
        for name, text in files.items():
            path = self.path / name
            if text is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)

    def commit(self, subject, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def run(self, program, *arguments, env=None, timeout=600):
        return subprocess.run(
            [program, *map(str, arguments)],
            cwd=self.path,
            env=program_environment(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )


def program_environment(extra=None):
    """This environment's programs first on PATH, and nothing that leaks out of a test."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("GIT_", "GITHUB_", "PYTEST_")) and name != "TRITON_INTERPRET"
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {**inherited, "PATH": path, "COLUMNS": "200", **(extra or {})}
