"""`attnbench report`"""

from pathlib import Path
from typing import Annotated

import typer

from attnbench.cli.options import ResultsOption
from attnbench.project.config import find_project

_ASV_PAGE = "asv/index.html"  # where `asv publish` leaves asv's own site


def command(
    results: ResultsOption = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: html_dir of asv.conf.json, or else ./html."),
    ] = None,
) -> None:
    """Build the dashboard, a static site that needs no network, and print its path."""
    from attnbench.dashboard.site import build_dashboard
    from attnbench.history.load import choose_results

    results_dir = choose_results(results)
    if out is None:
        project = find_project()
        out = project.root / project.html if project else Path("html")
    # asv's pages show the project's own results, and no others.
    has_asv_pages = results is None and (out / _ASV_PAGE).is_file()
    page = build_dashboard(results_dir, out, asv_link=_ASV_PAGE if has_asv_pages else None)
    print(page.resolve())
