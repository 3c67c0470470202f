"""`attnbench.Results` and `attnbench.load`."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnbench.api.saving import holds_times
from attnbench.core.drafts import write_text
from attnbench.core.errors import UsageError
from attnbench.project.overwriting import check_outputs
from attnbench.runs import flat, totals
from attnbench.runs.summary import totals_of
from attnbench.runs.table import blocks_of
from attnbench.store.reading import read_json
from attnbench.store.saved_runs import FORMAT_VERSION, SavedRun
from attnbench.text.blocks import as_html, as_markdown, as_text

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure

    from attnbench.runs.differences import Differences


class Results:
    """What a run measured. It shows as a table, in a terminal and in Jupyter."""

    def __init__(self, document: dict[str, Any], inputs: Sequence[Path] = ()) -> None:
        """`document` is what `attnbench run --json` prints. Raises ValueError if it is not."""
        self._run = SavedRun.model_validate(document)
        # Always from the cases, as the file of a run that was killed has none.
        summed = [*map(totals.as_json, totals_of(self._run.comparisons))]
        self._document: dict[str, Any] = {**document, "totals": summed}
        self._inputs = [path.absolute() for path in inputs]  # which no output may replace
        self._source: Path | None = None  # the file that it was loaded from

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict for each case, with the keys of `attnbench run --json`."""
        return list(self._document["cases"])

    @property
    def scores(self) -> dict[str, float | None]:
        """For each implementation, its mean speed-up, or None unless all its cases are `ok`."""
        return self._run.scores

    @property
    def totals(self) -> list[dict[str, Any]]:
        """A dict for each model and workload: what attention takes in one step of it."""
        return list(self._document["totals"])

    @property
    def has_times(self) -> bool:
        """Whether any case was timed."""
        return any(row["status"] == "ok" for row in self.rows)

    @property
    def environment(self) -> dict[str, Any]:
        """The machine, and the versions of torch and of what lies under it."""
        return dict(self._document["environment"])

    def to_pandas(self) -> DataFrame:
        """A row for each case, with the columns of `to_csv`. It needs pandas to be installed."""
        from pandas import DataFrame

        columns, rows = flat.flatten(self.rows)
        return DataFrame(rows, columns=columns)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """A row for each case. Nested keys become columns such as `error.rms`."""
        self._write(path, flat.as_csv(self.rows), self._source)

    def to_json(self, path: str | os.PathLike[str]) -> None:
        """Saves all of it, for `load` and for `attnbench compare`."""
        self._write(path, json.dumps(self._document, indent=2, allow_nan=False) + "\n")

    def to_markdown(self, path: str | os.PathLike[str]) -> None:
        """The table, for a pull request or a prompt."""
        self._write(path, as_markdown(blocks_of(self._run)), self._source)

    def plot(self, y: str = "seconds") -> Figure:
        """A bar for each timed case, grouped by problem. `y` is any numeric column of `to_csv`."""
        from attnbench.runs.figure import bar_chart

        return bar_chart(self._run, flat.flatten(self.rows)[1], y)

    def compare(self, after: Results) -> Differences:
        """How each case changed from this run to `after`. Its `rows` are those of `--json`."""
        from attnbench.runs.differences import Differences

        if not isinstance(after, Results):
            raise UsageError(f"{after!r} is no Results: `attnbench.load` reads a saved run")
        return Differences(self._run, after._run)

    def _write(self, path: str | os.PathLike[str], text: str, source: Path | None = None) -> None:
        path = Path(path).expanduser()
        check_outputs([path], inputs=filter(None, [*self._inputs, source]))
        if not self.has_times and holds_times(path):
            raise UsageError(f"{path} is left as it was: it holds times, and this run has none")
        write_text(path, text)

    def __repr__(self) -> str:
        return as_text(blocks_of(self._run)).plain

    def __rich__(self) -> object:
        return as_text(blocks_of(self._run))

    def _repr_html_(self) -> str:
        return as_html(blocks_of(self._run))


def load(path: str | os.PathLike[str]) -> Results:
    """Reads a run that `Results.to_json`, `run --save` or `run --json` wrote. It needs no torch."""
    source = Path(path).expanduser()
    results = read_json(source, "a run that `attnbench run --json` saved", FORMAT_VERSION, Results)
    results._source = source.absolute()
    return results
