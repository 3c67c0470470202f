"""Which case is being measured: a bar on a terminal, and a line for each case in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from attnbench.cli.output import err, note
from attnbench.sweep.model import Job
from attnbench.text.wording import printable


@contextmanager
def progress(total: int) -> Iterator[Callable[[Job], None]]:
    """Gives a function to call as each job starts."""
    done = count()
    if not err.is_interactive:
        yield lambda job: note(f"[{next(done) + 1}/{total}] {job.name}")
        return
    from rich import progress as bars

    with bars.Progress(
        bars.BarColumn(bar_width=20),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
        console=err,
        transient=True,
        redirect_stdout=False,
        auto_refresh=False,  # a thread that kept drawing would disturb host times
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda job: bar.update(
            task, completed=next(done), description=printable(job.name), refresh=True
        )
