"""`attnbench history`"""

from typing import Annotated

import typer

from attnbench.cli.options import JsonFlag, ResultsOption
from attnbench.cli.output import err, out, print_json


def command(
    results: ResultsOption = None,
    since: Annotated[
        str | None, typer.Option(metavar="REF", help="Only changes after this commit.")
    ] = None,
    fail_on_regression: Annotated[
        bool,
        typer.Option(
            "--fail-on-regression",
            help="Exit with 1 if a case got worse or broke, and with 3 if that cannot be told.",
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the commits at which results changed, or cases broke."""
    from attnbench.cli.history_text import listing_text
    from attnbench.history.listing import alarm, find_listed, listing_document
    from attnbench.history.load import choose_results, load_history

    results_dir = choose_results(results)
    history = load_history(results_dir)
    listed = find_listed(history, since)
    if as_json:
        print_json(listing_document(listed))
    elif history.machines:
        out.print(listing_text(listed), soft_wrap=True)
    if not history.machines:
        err.print(f"No results in {results_dir}: `asv run` measures a commit.", soft_wrap=True)
    if fail_on_regression:
        raise typer.Exit(alarm(listed))
