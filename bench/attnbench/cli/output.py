"""Where commands write: results to stdout, everything else to stderr."""

import json
from collections.abc import Mapping
from typing import Any

from rich.console import Console

from attnbench.text.wording import printable

JSON_VERSION = 1

# With markup and emoji off, users' text stays text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def print_json(document: Mapping[str, Any]) -> None:
    print(json.dumps({"version": JSON_VERSION, **document}, indent=2, allow_nan=False))


def note(text: str) -> None:
    err.print(printable(text), soft_wrap=True)
