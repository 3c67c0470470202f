"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from attnbench.sweep.select import Shard

SweepNames = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SWEEP",
        help="A sweep's name, a file or a folder. Default: all at the top of the configs folder.",
        show_default=False,
    ),
]
CaseGlobs = Annotated[
    list[str] | None,
    typer.Option("--case", metavar="GLOB", help="Only cases whose id matches. May be repeated."),
]
ShardOption = Annotated[
    Shard | None,
    typer.Option("--shard", metavar="K/N", parser=Shard.parse, help="Only part K of N, from 1."),
]
GpusOption = Annotated[
    str | None,
    typer.Option("--gpus", metavar="all", help="Spread the cases over every visible GPU."),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
ResultsOption = Annotated[
    Path | None,
    typer.Option(
        "--results",
        metavar="DIR",
        help="Results from attnbench or plain asv. Default: results_dir of asv.conf.json.",
    ),
]
