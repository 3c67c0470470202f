"""`attnbench compare`: how two saved runs differ."""

from pathlib import Path
from typing import Annotated

import typer

import attnbench
from attnbench.cli.options import JsonFlag
from attnbench.cli.output import out, print_json


def command(
    before: Annotated[Path, typer.Argument(help="A file from `run --save` or `run --json`.")],
    after: Annotated[Path, typer.Argument(help="Another.")],
    as_json: JsonFlag = False,
) -> None:
    """Compare two saved runs. Exits 1 if a case got worse, and 3 if that cannot be told."""
    differences = attnbench.load(before).compare(attnbench.load(after))
    if as_json:
        print_json({"environment": differences.environment, "cases": differences.rows})
    else:
        out.print(differences, soft_wrap=True)
    raise typer.Exit(differences.exit_status)
