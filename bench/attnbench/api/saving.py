"""A run's files. They are written after each case, so that however it ends, those are kept."""

import csv
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnbench.core.drafts import is_stream, write_text
from attnbench.core.errors import AttnbenchError
from attnbench.runs.flat import Sheet

if TYPE_CHECKING:
    from attnbench.api.results import Results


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

    def __init__(
        self, save: Path | None = None, csv: Path | None = None, markdown: Path | None = None
    ) -> None:
        asked = {"to_json": save, "to_csv": csv, "to_markdown": markdown}
        self._streams = {how: path for how, path in asked.items() if path and is_stream(path)}
        # Resolved once: /dev/stdout leads nowhere after the file behind it has been replaced.
        self._files = {
            how: path.resolve() for how, path in asked.items() if path and how not in self._streams
        }
        self.spare: Path | None = None
        self._with_times = set(filter(holds_times, self._files.values()))
        self._has_times = False
        self._json_rows: list[str] = []
        self._sheet = Sheet()

    def add(self, document: Mapping[str, Any]) -> None:
        """Takes a run of one case. Earlier ones are kept as text, so a long run stays quick."""
        around = {**document, "complete": False, "scores": {}}
        (row,) = around.pop("cases")
        row = row | {"speedup": None, "baseline": None}  # its peers may be yet to come
        self._has_times |= row["status"] == "ok"
        self._json_rows.append(json.dumps(row))
        if "to_csv" in self._files:
            self._sheet.add(row)
        rows = ",\n".join(self._json_rows)
        texts = {
            "to_json": f'{json.dumps(around)[:-1]}, "cases": [\n{rows}\n]}}\n',
            "to_csv": self._sheet.text,
        }
        files = [(how, path) for how, path in self._files.items() if how in texts]
        due = {how: path for how, path in files if self._has_times or path not in self._with_times}
        self._write(lambda how, path: write_text(path, texts[how]), due)

    def finish(self, results: "Results") -> list[AttnbenchError]:
        """Why each file that was asked for is not written, if it is not."""
        self._has_times = results.has_times
        paths = self._files | self._streams
        return self._write(lambda how, to: getattr(results, how)(to), paths) if results.rows else []

    def drop_spare(self) -> None:
        if self.spare:
            self.spare.unlink(missing_ok=True)
        self.spare = None

    def _write(
        self, write: Callable[[str, Path], None], paths: dict[str, Path]
    ) -> list[AttnbenchError]:
        failures = {}
        for how, path in paths.items():
            try:
                write(how, path)
            except AttnbenchError as error:
                failures[how] = error
        if "to_json" in self._files and "to_json" not in failures:
            self.drop_spare()
        elif self._has_times:
            with suppress(OSError, AttnbenchError):  # the run goes on, and its table may be shown
                self.spare = self.spare or _new_spare()
                write("to_json", self.spare)
        return list(failures.values())


def _new_spare() -> Path:
    handle, name = tempfile.mkstemp(prefix="attnbench-unfinished-", suffix=".json")
    os.close(handle)
    return Path(name)
