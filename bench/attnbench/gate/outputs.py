"""The files that a gate writes."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnbench.core.drafts import naming_failures, write_text
from attnbench.gate.reports.junit import render_junit
from attnbench.gate.reports.markdown import render_markdown
from attnbench.gate.verdicts import Report
from attnbench.project.overwriting import check_outputs
from attnbench.store.saved_gates import Recording, dump_recording


@dataclass(frozen=True, kw_only=True)
class Outputs:
    save: Path | None
    markdown: Path | None
    junit: Path | None
    warn: Callable[[str], None]

    def check(self, *, inputs: Iterable[Path]) -> None:
        check_outputs((self.save, self.markdown, self.junit), inputs=inputs)

    def write_recording(self, recording: Recording, *, is_last: bool = False) -> None:
        """After every pair, so that a kill at any moment leaves a whole file."""
        keeps = self._keeps if is_last else _would_lose
        if self.save and not keeps(self.save, [recording]):
            write_text(self.save, dump_recording(recording))

    def write_reports(self, report: Report, recordings: Sequence[Recording]) -> None:
        for path, render in ((self.markdown, render_markdown), (self.junit, render_junit)):
            if path and not self._keeps(path, recordings):
                write_text(path, render(report))
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with naming_failures(Path(summary)), Path(summary).open("a", encoding="utf-8") as file:
                file.write(render_markdown(report))

    def _keeps(self, path: Path, recordings: Sequence[Recording]) -> bool:
        if is_kept := _would_lose(path, recordings):
            self.warn(f"Nothing was measured, so {path} still holds an earlier gate.")
        return is_kept


def _would_lose(path: Path, recordings: Sequence[Recording]) -> bool:
    """Whether results would give way to none. A shard that was dealt no case is a result."""
    is_result = any(
        each.has_results or (each.shard and each.shard.all_cases and not each.cases)
        for each in recordings
    )
    return not is_result and path.is_file() and path.stat().st_size > 0
