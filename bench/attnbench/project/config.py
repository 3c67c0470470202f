"""A repository that uses attnbench, as its `asv.conf.json` describes it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnbench.core.errors import UsageError

CONFIG_NAME = "asv.conf.json"
CONFIG_NAMES = (CONFIG_NAME, "asv.conf.jsonc")


@dataclass(frozen=True, kw_only=True)
class Project:
    """Paths are relative to `root`, so that they serve for any checkout of the repository."""

    root: Path
    sources: tuple[Path, ...]
    configs: Path
    results: Path
    html: Path
    asv_config: dict[str, Any]
    build_inputs: tuple[Path, ...] | None = None  # beside `sources`; None for the whole repository
    config_name: str = CONFIG_NAME

    @property
    def source_roots(self) -> tuple[Path, ...]:
        return tuple(self.root / source for source in self.sources)


def find_project(start: Path | None = None) -> Project | None:
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if path := config_in(folder):
            return read_project(path)
    return None


def config_in(folder: Path) -> Path | None:
    found = [folder / name for name in CONFIG_NAMES if (folder / name).is_file()]
    if found[1:]:
        raise UsageError(f"{folder} has both {' and '.join(CONFIG_NAMES)}: keep one, as asv asks")
    return found[0] if found else None


def require_project() -> Project:
    if project := find_project():
        return project
    raise UsageError(f"no {CONFIG_NAME} here or above: run `attnbench init` in your repository")


def read_project(path: Path) -> Project:
    config = _read_config(path)
    ours = config.get("attnbench", {})
    if not isinstance(ours, dict) or set(ours) - {"sources", "configs", "build_inputs"}:
        raise UsageError(
            f'{path}: "attnbench" takes the keys "sources", "configs" and "build_inputs"'
        )

    def as_path(key: str, value: object) -> Path:
        if not isinstance(value, str):
            raise UsageError(f'{path}: "{key}" must name a folder, not {json.dumps(value)}')
        return Path(value)

    def as_paths(key: str) -> tuple[Path, ...]:
        values = ours.get(key, [])
        return tuple(
            as_path(key, one) for one in (values if isinstance(values, list) else [values])
        )

    project = Project(
        root=path.resolve().parent,
        sources=as_paths("sources"),
        configs=as_path("configs", ours.get("configs", "configs")),
        results=as_path("results_dir", config.get("results_dir", "results")),
        html=as_path("html_dir", config.get("html_dir", "html")),
        asv_config=config,
        build_inputs=as_paths("build_inputs") if "build_inputs" in ours else None,
        config_name=path.name,
    )
    for folder in (*project.sources, project.configs, *(project.build_inputs or ())):
        if folder.is_absolute():
            raise UsageError(f"{path}: {folder} must be relative, as each commit has its own")
    return project


def _read_config(path: Path) -> dict[str, Any]:
    from asv.util import load_json  # slow, and `--help` can do without

    try:
        config = load_json(path, js_comments=True)
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path}:{str(error).removeprefix('<string>:')}") from None
    if not isinstance(config, dict):
        raise UsageError(f"{path}: expected a JSON object")
    return config
