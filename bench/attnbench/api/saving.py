"""A run's files. They are written after each case, so that however it ends, those are kept."""

import csv
import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from attnbench.errors import AttnbenchError

if TYPE_CHECKING:
    from attnbench.api.results import Results

# Writing takes longer as a run grows. It may take this long in all, plus this share of the run.
FREE_SECONDS, SHARE_OF_THE_RUN = 5.0, 0.1


def holds_times(path: Path) -> bool:
    """Whether it is an earlier run's JSON or CSV, with a case that was timed."""
    with suppress(OSError, ValueError, LookupError, TypeError, csv.Error):
        if path.is_file():
            text = path.read_text(encoding="utf-8-sig")
            rows = (
                json.loads(text)["cases"] if text[:1] == "{" else csv.DictReader(text.split("\n"))
            )
            return any(row["status"] == "ok" for row in rows)
    return False


class Saving:
    """Keeps a run in the files that were asked for, or in a spare one until it is handed over."""

    def __init__(self, save: Path | None = None, csv: Path | None = None) -> None:
        asked = {"to_json": save, "to_csv": csv}
        self._streams = {how: path for how, path in asked.items() if path and _is_stream(path)}
        # Resolved once: /dev/stdout leads nowhere after the file behind it has been replaced.
        self._files = {
            how: path.resolve() for how, path in asked.items() if path and how not in self._streams
        }
        self.spare: Path | None = None
        self._started, self._spent = time.monotonic(), 0.0

    def update(self, results: Callable[[], "Results"]) -> None:
        now = time.monotonic()
        if self._spent <= FREE_SECONDS + SHARE_OF_THE_RUN * (now - self._started):
            self._write(results(), self._files)
            self._spent += time.monotonic() - now

    def finish(self, results: "Results") -> list[AttnbenchError]:
        """Why each file that was asked for is not written, if it is not."""
        return self._write(results, self._files | self._streams) if results.rows else []

    def drop_spare(self) -> None:
        if self.spare:
            self.spare.unlink(missing_ok=True)
        self.spare = None

    def _write(self, results: "Results", paths: dict[str, Path]) -> list[AttnbenchError]:
        failures = {}
        for how, path in paths.items():
            try:
                getattr(results, how)(path)
            except AttnbenchError as error:
                failures[how] = error
        if "to_json" in self._files and "to_json" not in failures:
            self.drop_spare()
        elif results.has_times:
            with suppress(OSError, AttnbenchError):  # the run goes on, and its table may be shown
                self.spare = self.spare or _new_spare()
                results.to_json(self.spare)
        return list(failures.values())


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _new_spare() -> Path:
    handle, name = tempfile.mkstemp(prefix="attnbench-unfinished-", suffix=".json")
    os.close(handle)
    return Path(name)
