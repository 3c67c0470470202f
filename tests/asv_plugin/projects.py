"""Users' repositories and environments, for the tests to run real asv commands in."""

import json
import re
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

from attnbench.project.scaffold import plan_scaffold
from support import ROOT, Repo, read_results

# For pip, which reads this second name backwards: 0 turns the isolation off.
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}

# `before` runs at each call, with n as the sequence's length.
KERNEL = """\
import os, time, torch

def forward(q, k, v, causal=False):
    n = q.shape[2]
    {before}
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
"""

SWEEP = """\
device: cpu
implementations: {{mine: "mypkg.attention:forward"}}
matrix: {{impl: mine, seq_len: {lengths}, head_dim: 16, heads: 1}}
{more}
"""


def kernel(*before):
    text = KERNEL.format(before="\n    ".join(before))
    return {"src/mypkg/__init__.py": "", "src/mypkg/attention.py": text}


def sweep(*lengths, name="attention", more=""):
    return {f"configs/{name}.yaml": SWEEP.format(lengths=list(lengths), more=more)}


def case(length):
    return f"mine/forward/fp32/B1-H1-N{length}-d16"


class Project(Repo):
    """A repository as `attnbench init` leaves it, with nothing committed."""

    def __init__(self, path):
        super().__init__(path)
        (self.path / "src").mkdir()
        self.write(plan_scaffold(self.path, [self.path / "src"]).files)
        self.results = self.path / "reports" / "results"
        self.python = sys.executable

    def configure(self, **keys):
        config = json.loads((self.path / "asv.conf.json").read_text())
        self.write({"asv.conf.json": json.dumps(config | keys)})

    def asv(self, *arguments, status=0, **env):
        """Returns all that it printed."""
        done = self.run(self.python, "-m", "asv", *arguments, env=env)
        printed = done.stdout + done.stderr
        assert done.returncode == status and "Traceback" not in printed, printed
        return printed

    def stored(self, commit="HEAD", sweep="attention"):
        """The standing measurements, by sequence length."""
        commit = self.git("rev-parse", commit)
        return {
            outcome.case.seq_len: outcome
            for stored in read_results(self.results)
            if stored.commit.hash == commit
            for outcome in stored.results.values()
            if outcome.sweep == sweep
        }

    def result_file(self, commit="HEAD"):
        (path,) = self.results.glob(f"*/{self.git('rev-parse', commit)[:8]}-*.json")
        return path

    def asv_rows(self, commit="HEAD"):
        return json.loads(self.result_file(commit).read_text())["results"]

    def asv_values(self, commit="HEAD", benchmark="attention.track_time"):
        """What asv's own file says, by case."""
        values, (cases,), *_ = self.asv_rows(commit)[benchmark]
        return dict(zip([name.strip("'") for name in cases], values, strict=True))


def make_venv(path):
    """A new environment with links to all of this one's packages, but for attnbench."""
    venv.create(path, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": path}))
    for folder in map(Path, sys.path):
        for entry in folder.glob("*") if folder.name.endswith("-packages") else ():
            link = packages / entry.name
            if not re.search(r"attnbench|attnkernels|\.pth$", entry.name) and not link.exists():
                link.symlink_to(entry)
    python, asv = path / "bin" / "python", path / "bin" / "asv"
    asv.write_text(f"#!{python}\nfrom asv.main import main\nmain()\n")
    asv.chmod(0o755)
    return python


def copy_attnbench(repo):
    """This project as it is now, committed or not."""
    for name in (
        "Makefile",
        "pyproject.toml",
        "README.md",
        "LICENSE",
        "asv.conf.json",
        ".gitignore",
    ):
        shutil.copy(ROOT / name, repo.path)
    for name in ("bench", "kernels", "tools", "configs"):
        shutil.copytree(ROOT / name, repo.path / name, ignore=shutil.ignore_patterns("__pycache__"))
