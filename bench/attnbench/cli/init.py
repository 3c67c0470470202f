"""`attnbench init`: sets up a repository, and overwrites nothing."""

import os
from pathlib import Path
from typing import Annotated

import typer

from attnbench.cli.output import out
from attnbench.project.workflows import DEFAULT_RUNNER, workflow_files


def command(
    sources: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR",
            help="A folder that your kernels are imported from. May be repeated. "
            "Default: src or kernels if there is one, or else the repository's top.",
        ),
    ] = None,
    workflows: Annotated[
        bool, typer.Option("--workflows", help="Also write the GitHub Actions workflows.")
    ] = False,
    runner: Annotated[
        str, typer.Option(metavar="LABEL", help="The label of the workflows' GPU runners.")
    ] = DEFAULT_RUNNER,
) -> None:
    """Set up this git repository for asv, the gate and the dashboard."""
    from attnbench.project.scaffold import create, plan_scaffold

    scaffold = plan_scaffold(Path.cwd(), sources or [])
    files = {scaffold.root / name: text for name, text in scaffold.files.items()}
    if workflows:
        ci = workflow_files(runner=runner, layout=scaffold.layout)
        files |= {scaffold.top / name: text for name, text in ci.items()}
    for path, text in files.items():
        name = os.path.relpath(path, scaffold.root)
        out.print("wrote" if create(path, text) else "kept ", name, soft_wrap=True)
    out.print(f"\n{scaffold.advice}", soft_wrap=True)
