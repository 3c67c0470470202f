"""The files that a gate writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from attnbench.compare.recording import Recording, dump_recording
from attnbench.drafts import replacing
from attnbench.errors import AttnbenchError, UsageError
from attnbench.gate.reports.junit import render_junit
from attnbench.gate.reports.markdown import render_markdown
from attnbench.gate.verdicts import Report


@dataclass(frozen=True, kw_only=True)
class Outputs:
    save: Path | None
    markdown: Path | None
    junit: Path | None

    def check(self, *, inputs: list[Path]) -> None:
        """Refuses a bad path now, rather than after minutes of measuring."""
        taken = {path.resolve() for path in inputs}
        for path in filter(None, (self.save, self.markdown, self.junit)):
            if path.resolve() in taken:
                raise UsageError(f"{path} is named twice, and one use would overwrite the other")
            taken.add(path.resolve())
            with _writing(path, UsageError):
                path.parent.mkdir(parents=True, exist_ok=True)
                if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
                    raise UsageError(f"cannot write {path}: it is a folder, or read-only")

    def write_recording(self, recording: Recording) -> None:
        if self.save is None:
            return
        # Rewritten after every pair, so a kill at any moment must leave a whole file.
        target = self.save.resolve()
        is_special = target.exists() and not target.is_file()
        with (
            _writing(self.save),
            nullcontext(self.save) if is_special else replacing(target) as draft,
        ):
            draft.write_text(dump_recording(recording), encoding="utf-8")

    def write_reports(self, report: Report) -> None:
        for path, render in ((self.markdown, render_markdown), (self.junit, render_junit)):
            if path:
                with _writing(path):
                    path.write_text(render(report), encoding="utf-8")
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with _writing(Path(summary)), Path(summary).open("a", encoding="utf-8") as file:
                file.write(render_markdown(report))


@contextmanager
def _writing(path: Path, kind: type[AttnbenchError] = AttnbenchError) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise kind(f"cannot write {path}: {error.strerror}") from None
