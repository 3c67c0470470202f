"""The files that a gate writes."""

import os
from dataclasses import dataclass
from pathlib import Path

from attnbench.compare.recording import Recording, dump_recording
from attnbench.drafts import check_writable, naming_failures, writing
from attnbench.errors import UsageError
from attnbench.gate.reports.junit import render_junit
from attnbench.gate.reports.markdown import render_markdown
from attnbench.gate.verdicts import Report


@dataclass(frozen=True, kw_only=True)
class Outputs:
    save: Path | None
    markdown: Path | None
    junit: Path | None

    def check(self, *, inputs: list[Path]) -> None:
        taken = {path.resolve() for path in inputs}
        for path in filter(None, (self.save, self.markdown, self.junit)):
            if path.resolve() in taken:
                raise UsageError(f"{path} is named twice, and one use would overwrite the other")
            taken.add(path.resolve())
            check_writable(path)

    def write_recording(self, recording: Recording) -> None:
        if self.save is None:
            return
        # Rewritten after every pair, so a kill at any moment must leave a whole file.
        with writing(self.save) as draft:
            draft.write_text(dump_recording(recording), encoding="utf-8")

    def write_reports(self, report: Report) -> None:
        for path, render in ((self.markdown, render_markdown), (self.junit, render_junit)):
            if path:
                with naming_failures(path):
                    path.write_text(render(report), encoding="utf-8")
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with naming_failures(Path(summary)), Path(summary).open("a", encoding="utf-8") as file:
                file.write(render_markdown(report))
