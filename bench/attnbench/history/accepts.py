"""The `accept` entries that a sweep has gained since a commit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from attnbench.core.document import read_document
from attnbench.core.errors import UsageError
from attnbench.core.nodes import Mistake, named_pairs
from attnbench.project.git import git, read_file_at
from attnbench.sweep.model import Accept, Sweep
from attnbench.sweep.sections import GateSection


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
        sections = named_pairs(read_document(read_file_at(path, commit)), {})
        gates = (GateSection.model_validate(node) for name, _, node in sections if name == "gate")
        return [entry.reason for gate in gates for entry in gate.accept]
    except (UsageError, Mistake):
        return None
