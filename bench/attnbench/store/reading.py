"""Reads a JSON file that attnbench wrote, and that the user names."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from attnbench.core.errors import UsageError, first_fault

T = TypeVar("T")


def read_json(path: Path, kind: str, version: int, parse: Callable[[dict[str, Any]], T]) -> T:
    """`parse` raises ValueError for a document that is not of this `kind`."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not {kind}: it is not JSON ({error})") from None
    try:
        if not isinstance(document, dict):
            raise ValueError("expected an object")
        if (found := document.get("version", version)) != version:
            raise ValueError(f"format version {found!r} needs a newer attnbench")
        return parse(document)
    except ValueError as error:
        raise UsageError(f"{path} is not {kind}: {first_fault(error)}") from None
