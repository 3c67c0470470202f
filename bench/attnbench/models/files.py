"""Find a config.json, load it, and name its model."""

import json
import os
import re
from pathlib import Path
from typing import Any

from .layer import Model
from .reader import read_config

MAX_MEGABYTES = 16  # room for a classifier's labels; stops us loading a file of weights


def read_model(path: Path) -> Model:
    """Read a config.json, or a folder that holds one. A ValueError says why we cannot."""
    try:
        if path.is_dir():
            path = path / "config.json"
        return read_config(_name(path), _load(path))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _load(path: Path) -> dict[str, Any]:
    advice = "give a model's config.json, or the folder that holds it"
    if not path.is_file():
        raise ValueError(f"no such file; {advice}")
    if path.stat().st_size > MAX_MEGABYTES * 2**20:
        raise ValueError(f"larger than {MAX_MEGABYTES} MB; {advice}")
    try:
        values = json.loads(path.read_bytes())  # given bytes, it accepts a BOM
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not JSON ({error}); {advice}") from None
    if not isinstance(values, dict):
        raise ValueError(f"not a JSON object; {advice}")
    return values


def _name(path: Path) -> str:
    # Not resolve(): in the Hugging Face cache, config.json links to a blob named by its hash.
    path = Path(os.path.normpath(path.absolute()))
    name = path.stem
    if name == "config":
        cached = re.search(r"/models--(?:[^/]+?--)?([^/]+)/snapshots/[^/]+$", str(path.parent))
        name = cached[1] if cached else path.parent.name
    return "-".join(re.findall(r"[A-Za-z0-9._-]+", name)) or "model"
