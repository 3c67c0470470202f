"""asv's own files: written whole or not at all, and stepped over when corrupt."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv.console import log
from asv.results import Results
from asv.util import UserError

from attnbench.core.drafts import STORE_IS_INTACT, naming_failures, replacing
from attnbench.store.files import find_records, locate


def write_json_atomically(
    stock: Callable[..., None], path: str, *data: Any, **options: Any
) -> None:
    with naming_failures(Path(path), after=STORE_IS_INTACT), replacing(Path(path)) as draft:
        stock(draft, *data, **options)


def load_result_file(stock: Callable[..., Results], path: str, *more: Any, **named: Any) -> Results:
    """asv steps over a file that raises UserError, but raises others on most kinds of damage."""
    try:
        return stock(path, *more, **named)
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise UserError(f"{path} is corrupt: {error}") from None


def load_or_set_aside(stock: Callable[..., None], results: Results, results_dir: str) -> None:
    try:
        stock(results, results_dir)
    except UserError:
        set_aside(Path(results_dir, results._filename))


def set_aside(path: Path) -> None:
    kept = _move_away(path, "corrupt")
    log.warning(f"{path} is corrupt: moved it to {kept.name}")


def remove_with_records(stock: Callable[..., None], results: Results, results_dir: str) -> None:
    """`asv rm`. Records that stayed would bring the results back."""
    stock(results, results_dir)
    removed = (results.params["machine"], results.env_name)
    for paths in find_records(Path(results_dir), results.commit_hash):
        if locate(paths[0])[:2] == removed:
            for path in paths:
                _move_away(path, "removed")


def _move_away(path: Path, why: str) -> Path:
    target, number = Path(f"{path}.{why}"), 1
    while target.exists():
        number += 1
        target = Path(f"{path}.{why}-{number}")
    return path.rename(target)
