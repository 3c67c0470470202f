"""The files that a repository needs in order to use attnbench."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from attnbench.errors import UsageError
from attnbench.project.config import CONFIG_NAME, read_project
from attnbench.project.git import top_of
from attnbench.sweep.select import find_sweeps

PLUGIN = ".attnbench.asv_plugin"
FIRST_SWEEP = "attention.yaml"
NEEDED_KEYS = ("branches", "plugins", "environment_type", "benchmark_dir", "attnbench")


@dataclass(frozen=True, kw_only=True)
class Scaffold:
    root: Path
    files: dict[str, str]  # by path under `root`
    advice: str


def plan_scaffold(start: Path, sources: Sequence[Path]) -> Scaffold:
    root = _root(start)
    wanted = [_relative(source, root) for source in sources]
    config = _new_config(root, wanted or _guess(root))
    planned = {CONFIG_NAME: _as_json(config)}
    advice = None
    if not (root / CONFIG_NAME).exists():
        planned[f"{Path(config['html_dir']).parent}/.gitignore"] = "/results/\n/html/\n"
    elif theirs := _set_up_config(root):
        config = {"benchmark_dir": "benchmarks", "attnbench": {}, **theirs}  # the defaults
        if wanted and wanted != config["attnbench"].get("sources"):
            advice = f'{CONFIG_NAME} is as it was: set its "sources" to {json.dumps(wanted)}.'
    else:
        needed = _as_json({key: config[key] for key in NEEDED_KEYS})
        advice = (
            f"{CONFIG_NAME} is as it was, and needs these keys. To keep your own "
            f'"benchmark_dir", move sweeps.py into it.\n{needed}'
        )
    planned[f"{config['benchmark_dir']}/__init__.py"] = ""
    planned[f"{config['benchmark_dir']}/sweeps.py"] = _template("sweeps.py")
    configs = config["attnbench"].get("configs", "configs")
    if not _holds_other_yaml(root / configs):
        planned[f"{configs}/{FIRST_SWEEP}"] = _template(FIRST_SWEEP)
    roots = json.dumps(config["attnbench"].get("sources", []))
    first_steps = (
        f"Kernels are imported from {roots}. Name yours in a sweep under {configs}/, then:\n"
        "  attnbench run               measures the work tree\n"
        "  asv run                     records the last commit\n"
        "  asv publish                 builds the dashboard\n"
        "  attnbench gate --base HEAD  judges uncommitted edits"
    )
    return Scaffold(root=root, files=planned, advice=advice or first_steps)


def create(path: Path, text: str) -> bool:
    """False if something is there already, even a broken link."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            return False
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}: {error.filename}") from None
    return True


def _root(start: Path) -> Path:
    """The repository's top, unless a folder on the way there has a configuration."""
    try:
        top = top_of(start)
    except UsageError as error:
        raise UsageError(f"`attnbench init` needs a git repository: {error}") from None
    inside = (folder for folder in (start, *start.parents) if folder.is_relative_to(top))
    return next((folder for folder in inside if (folder / CONFIG_NAME).exists()), top)


def _set_up_config(root: Path) -> dict[str, Any] | None:
    try:
        config = read_project(root / CONFIG_NAME).asv_config
    except UsageError:
        return None
    return config if PLUGIN in config.get("plugins", []) else None


def _holds_other_yaml(folder: Path) -> bool:
    return any(path.name != FIRST_SWEEP for path in find_sweeps([], folder))


def _new_config(root: Path, sources: list[str]) -> dict[str, Any]:
    # Every YAML file in `configs` is read as a sweep, and `asv publish` deletes `html_dir`.
    configs = "bench/sweeps" if _holds_other_yaml(root / "configs") else "configs"
    taken = any((root / "reports" / name).exists() for name in ("results", "html", ".gitignore"))
    reports = "reports/attnbench" if taken else "reports"
    return {
        "version": 1,
        "project": root.name,
        "repo": ".",
        "branches": ["HEAD"],
        "plugins": [PLUGIN],
        "environment_type": "attnbench",
        "benchmark_dir": "bench/suites",
        "env_dir": ".asv/env",
        "results_dir": f"{reports}/results",
        "html_dir": f"{reports}/html",
        "attnbench": {"sources": sources, "configs": configs},
    }


def _guess(root: Path) -> list[str]:
    """A folder with an __init__.py is a package, and is imported from the folder above it."""
    for name in ("src", "kernels"):
        if any((root / name).rglob("*.py")) and not (root / name / "__init__.py").exists():
            return [name]
    return ["."]


def _relative(source: Path, root: Path) -> str:
    if not source.is_dir():
        raise UsageError(f"--sources: {source} is not a folder")
    if not source.resolve().is_relative_to(root):
        raise UsageError(f"--sources: {source} is outside the repository, so no commit holds it")
    return source.resolve().relative_to(root).as_posix()


def _as_json(config: dict[str, Any]) -> str:
    lines = [f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in config.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _template(name: str) -> str:
    return (
        files("attnbench.project").joinpath("templates", f"{name}.in").read_text(encoding="utf-8")
    )
