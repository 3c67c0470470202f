"""What asv's comparison of two commits cannot tell from its figures, but the records can."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from asv.console import log

from attnbench.core.results import Result
from attnbench.store.asv_form import METRICS, benchmark_name
from attnbench.store.files import find_records, locate, read_records
from attnbench.text.wording import printable


def print_table(
    stock: Callable[..., tuple[bool, bool]], conf: Any, before: str, after: str, **options: Any
) -> tuple[bool, bool]:
    """Gives whether anything got worse, and better. To asv, a case that is lost is no change."""
    compared = None  # `continuous` names them, and `compare` takes all
    if "resultset_2" in options:
        rows = options["resultset_2"] = list(options["resultset_2"])
        compared = {
            (machine, environment, name, case)
            for name, params, *_, machine, environment in rows
            for case in (params[0] if params else ())
        }
    worsened, improved = stock(conf, before, after, **options)
    old, new = (dict(_stored(Path(conf.results_dir), commit)) for commit in (before, after))
    for key in sorted(old.keys() & new.keys()):
        machine, environment, sweep, case = key
        names = {(machine, environment, benchmark_name(sweep, one), repr(case)) for one in METRICS}
        is_shown = (
            names & compared
            if compared is not None
            else machine == options["machine"]
            and environment in (options["env_names"] or [environment])
        )
        was, now = old[key], new[key]
        if is_shown and was.status == "ok" and now.status in ("skipped", "oom"):
            log.error(printable(f"{sweep}/{case} no longer runs ({now.status}): {now.reason}"))
            worsened = True
        elif is_shown and old[key].case.has_other_inputs(new[key].case):
            log.warning(f"{sweep}/{case} ran on different captures, so its ratio means nothing")
    log.flush()
    return worsened, improved


def _stored(results: Path, commit: str) -> Iterator[tuple[tuple[str, ...], Result]]:
    for paths in find_records(results, commit):
        stored = read_records(paths, log.warning)
        for key, result in stored.results.items() if stored else ():
            yield (*locate(paths[0])[:2], *key), result
