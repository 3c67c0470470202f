"""The GitHub Actions workflows that `attnbench init --workflows` writes, and that we use."""

import json
import re
import shlex
from dataclasses import astuple, dataclass
from importlib import metadata, resources
from posixpath import normpath
from textwrap import indent

from attnbench.core.errors import UsageError

REQUIREMENTS = ".github/attnbench.txt"
# `run` exits with 3 if every sweep needs a GPU, which is no fault of the change.
USERS_TESTS = "pip install -r {requirements} && cd {folder} && {{ attnbench run || test $? = 3; }}"
DEFAULT_RUNNER = "gpu"
# A step for the jobs that only read results. torch and triton are gigabytes, and only workers
# import them. The list comes from the attnbench that was installed, whichever version that is.
INSTALL_WITHOUT_TORCH = f"""\
- name: Install attnbench without torch
  run: |
    grep -iE '^([^#]*attnbench|[.]|--)' {REQUIREMENTS} > "$RUNNER_TEMP/harness.txt"
    pip install --no-deps -r "$RUNNER_TEMP/harness.txt"
    python -c 'import importlib.metadata as m; print(*m.requires("attnbench"), sep="\\n")' |
      grep -vE '^(torch|triton)\\b|extra ==' > "$RUNNER_TEMP/needs.txt"
    pip install -r "$RUNNER_TEMP/needs.txt"
"""


@dataclass(frozen=True, kw_only=True)
class Layout:
    folder: str = "."  # of asv's configuration, from the repository's top
    results: str = "reports/results"  # from the top too
    configs: str = "configs"  # from `folder`


def workflow_files(
    *,
    harness: str | None = None,
    tests: str | None = None,
    runner: str = DEFAULT_RUNNER,
    layout: Layout | None = None,
) -> dict[str, str]:
    """Paths in a repository, and their text. `harness` is a requirement, by default this one."""
    if not re.fullmatch(r"[\w.-]+", runner):
        raise UsageError(f"--runner: {runner!r} is no label: use letters, digits, '.', '_' and '-'")
    layout = layout or Layout()
    for path in astuple(layout):
        if not re.fullmatch(r"[\w./][\w./+@ -]*", path):  # it stands in YAML, and in patterns
            raise UsageError(f"--workflows: a workflow cannot name the folder {path!r}: rename it")
    if layout.results.startswith(".."):
        raise UsageError('--workflows: "results_dir" must lie inside the repository')
    users_tests = USERS_TESTS.format(requirements=REQUIREMENTS, folder=shlex.quote(layout.folder))
    fillings = {
        "__TESTS__": tests or users_tests,
        "__FOLDER__": layout.folder,
        "__CHANGE__": normpath(f"change/{layout.folder}"),
        "__RESULTS__": layout.results,
        "__EXTRA__": normpath(f"{layout.configs}/extra"),
        "__EXTRA_FROM_TOP__": normpath(f"{layout.folder}/{layout.configs}/extra"),
        "__RUNNER__": runner,
        "__INSTALL_WITHOUT_TORCH__": indent(INSTALL_WITHOUT_TORCH, " " * 6).strip(),
    }
    files = {
        f".github/workflows/attnbench-{template.name}": re.sub(
            r"__[A-Z_]+__", lambda blank: fillings[blank[0]], template.read_text(encoding="utf-8")
        )
        for template in (resources.files("attnbench.project") / "templates" / "workflows").iterdir()
    }
    files[REQUIREMENTS] = (
        "# What the workflows install: attnbench, and whatever the kernels import.\n"
        "# The gate reads the base's copy of this file.\n"
        f"{harness or _installed_requirement()}\n"
    )
    return dict(sorted(files.items()))


def _installed_requirement() -> str:
    """Where this attnbench came from, so that no namesake on an index can stand in for it."""
    distribution = metadata.distribution("attnbench")
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if not origin:
        return f"attnbench=={distribution.version}"
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    advice = "# Replace this path with a git or wheel URL that the runners can reach.\n"
    return f"{advice if origin['url'].startswith('file:') else ''}attnbench @ {url}"
