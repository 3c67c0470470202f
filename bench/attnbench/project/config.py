"""A repository that uses attnbench, as its `asv.conf.json` describes it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnbench.errors import UsageError

CONFIG_NAME = "asv.conf.json"

# asv allows comments and trailing commas. Strings match first, so that their text is kept.
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")


@dataclass(frozen=True, kw_only=True)
class Project:
    """Paths are relative to `root`, so that they serve for any checkout of the repository."""

    root: Path
    sources: tuple[Path, ...]
    configs: Path
    results: Path
    html: Path
    asv_config: dict[str, Any]

    @property
    def source_roots(self) -> tuple[Path, ...]:
        return tuple(self.root / source for source in self.sources)


def find_project(start: Path | None = None) -> Project | None:
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if (folder / CONFIG_NAME).is_file():
            return read_project(folder / CONFIG_NAME)
    return None


def require_project() -> Project:
    if project := find_project():
        return project
    raise UsageError(f"no {CONFIG_NAME} here or above: run `attnbench init` in your repository")


def read_project(path: Path) -> Project:
    config = _read_config(path)
    ours = config.get("attnbench", {})
    if not isinstance(ours, dict) or set(ours) - {"sources", "configs"}:
        raise UsageError(f'{path}: "attnbench" takes the keys "sources" and "configs"')
    sources = ours.get("sources", [])
    sources = sources if isinstance(sources, list) else [sources]

    def as_path(key: str, value: object) -> Path:
        if not isinstance(value, str):
            raise UsageError(f'{path}: "{key}" must name a folder, not {json.dumps(value)}')
        return Path(value)

    project = Project(
        root=path.resolve().parent,
        sources=tuple(as_path("sources", source) for source in sources),
        configs=as_path("configs", ours.get("configs", "configs")),
        results=as_path("results_dir", config.get("results_dir", "results")),
        html=as_path("html_dir", config.get("html_dir", "html")),
        asv_config=config,
    )
    for folder in (*project.sources, project.configs):
        if folder.is_absolute():
            raise UsageError(f"{path}: {folder} must be relative, as each commit has its own")
    return project


def _read_config(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        for noise in (_COMMENT, _TRAILING_COMMA):
            text = noise.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
        config = json.loads(text)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None
    if not isinstance(config, dict):
        raise UsageError(f"{path}: expected a JSON object")
    return config
