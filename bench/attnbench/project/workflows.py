"""The GitHub Actions workflows that `attnbench init --workflows` writes, and that we use."""

import json
from importlib import metadata, resources

REQUIREMENTS = ".github/attnbench.txt"
# `run` exits with 3 if every sweep needs a GPU, which is no fault of the change.
USERS_TESTS = f"pip install -r {REQUIREMENTS} && {{ attnbench run || test $? = 3; }}"


def workflow_files(*, harness: str | None = None, tests: str = USERS_TESTS) -> dict[str, str]:
    """Paths in a repository, and their text. `harness` is a requirement, by default this one."""
    files = {
        f".github/workflows/attnbench-{template.name}": template.read_text(
            encoding="utf-8"
        ).replace("__TESTS__", tests)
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
