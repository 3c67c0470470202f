"""The `accept` entries that a sweep has gained since a commit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import yaml

from attnbench.core.errors import UsageError
from attnbench.project.git import git
from attnbench.sweep.model import Accept, Sweep


def added_since(sweep: Sweep, commit: str) -> Iterator[Accept]:
    """The last first. None of them, if the sweep cannot be read as it was then."""
    if not sweep.gate.accept or (then := _reasons_at(sweep.path, commit)) is None:
        return
    added = Counter(each.reason for each in sweep.gate.accept) - Counter(then)
    for accept in reversed(sweep.gate.accept):
        if added[accept.reason]:
            added[accept.reason] -= 1
            yield accept


@cache
def _reasons_at(path: Path, commit: str) -> Sequence[str] | None:
    try:
        if not git(path.parent, "ls-tree", "--end-of-options", commit, path.name):
            return ()
        text = git(path.parent, "show", "--end-of-options", f"{commit}:./{path.name}")
        entries = yaml.load(text, yaml.BaseLoader).get("gate", {}).get("accept", ())
        return [entry["reason"] for entry in entries]
    except (UsageError, yaml.YAMLError, AttributeError, KeyError, TypeError):
        return None
