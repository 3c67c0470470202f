"""The files that a repository needs in order to use attnbench."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from attnbench.core.errors import UsageError
from attnbench.project.config import CONFIG_NAME, config_in, read_project
from attnbench.project.git import top_of
from attnbench.project.workflows import Layout
from attnbench.sweep.select import find_sweeps

PLUGIN = ".attnbench.asv_plugin"
FIRST_SWEEP = "attention.yaml"
NEEDED_KEYS = ("branches", "plugins", "environment_type", "benchmark_dir", "attnbench")
UNFIT_KEYS = ("pythons", "matrix", "include", "install_command", "uninstall_command")
_ASV_DEFAULTS = {"benchmark_dir": "benchmarks", "results_dir": "results"}


@dataclass(frozen=True, kw_only=True)
class Scaffold:
    root: Path  # the folder of the configuration
    top: Path  # of the repository
    files: dict[str, str]  # by path under `root`
    advice: str
    layout: Layout


def plan_scaffold(start: Path, sources: Sequence[Path]) -> Scaffold:
    top, root = _top_and_root(start)
    wanted = [_relative(source, root, top) for source in sources]
    config = _new_config(root, wanted or _guess(root, top))
    path = config_in(root)
    planned, advice = {path.name if path else CONFIG_NAME: _as_json(config)}, None
    theirs = _read_if_valid(path) if path else {}
    if path is None:
        planned[f"{Path(config['html_dir']).parent}/.gitignore"] = "/results/\n/html/\n"
    elif PLUGIN in theirs.get("plugins", []):
        config = {**_ASV_DEFAULTS, "attnbench": {}, **theirs}
        if wanted and wanted != config["attnbench"].get("sources"):
            advice = f'{path.name} is as it was: set its "sources" to {json.dumps(wanted)}.'
    else:
        needed = {key: config[key] for key in NEEDED_KEYS}
        config = {**_ASV_DEFAULTS, **theirs, **needed}
        unfit = ", ".join(f'"{key}"' for key in UNFIT_KEYS if theirs.get(key))
        advice = (
            f"{path.name} is as it was, and needs these keys. To keep your own "
            f'"benchmark_dir", move sweeps.py into it.\n{_as_json(needed)}'
        ) + (f"Nothing is installed to measure a commit, so remove {unfit}." if unfit else "")
    planned[f"{config['benchmark_dir']}/__init__.py"] = ""
    planned[f"{config['benchmark_dir']}/.gitignore"] = "__pycache__/\n"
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
    layout = Layout(
        folder=os.path.relpath(root, top),
        results=os.path.relpath(root / config["results_dir"], top),
        configs=configs,
    )
    return Scaffold(root=root, top=top, files=planned, advice=advice or first_steps, layout=layout)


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


def _top_and_root(start: Path) -> tuple[Path, Path]:
    """The root is the repository's top, unless a folder on the way there has a configuration."""
    try:
        top = top_of(start)
    except UsageError as error:
        raise UsageError(f"`attnbench init` needs a git repository: {error}") from None
    inside = (folder for folder in (start, *start.parents) if folder.is_relative_to(top))
    return top, next(filter(config_in, inside), top)


def _read_if_valid(path: Path) -> dict[str, Any]:
    try:
        return read_project(path).asv_config
    except UsageError:
        return {}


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


def _guess(root: Path, top: Path) -> list[str]:
    """A folder with an __init__.py is a package, and is imported from the folder above it."""
    for folder in (parent / name for parent in (root, top) for name in ("src", "kernels")):
        if any(folder.rglob("*.py")) and not (folder / "__init__.py").exists():
            return [os.path.relpath(folder, root)]
    return [os.path.relpath(top, root)]


def _relative(source: Path, root: Path, top: Path) -> str:
    if not source.is_dir():
        raise UsageError(f"--sources: {source} is not a folder")
    if not source.resolve().is_relative_to(top):
        raise UsageError(f"--sources: {source} is outside the repository, so no commit holds it")
    return os.path.relpath(source.resolve(), root)


def _as_json(config: dict[str, Any]) -> str:
    lines = [f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in config.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _template(name: str) -> str:
    return (
        files("attnbench.project").joinpath("templates", f"{name}.in").read_text(encoding="utf-8")
    )
