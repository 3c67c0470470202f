"""The command line. Each command is a module here, which imports heavy things only when run."""

import signal
import sys
import traceback
from importlib import import_module
from typing import Annotated

import typer

import attnbench
from attnbench.cli.streams import forgive_failed_writes, stdout_failure
from attnbench.core.errors import AttnbenchError, Exit

COMMANDS = (
    "plan",
    "run",
    "compare",
    "exec",
    "gate",
    "bisect",
    "history",
    "report",
    "traffic",
    "tune",
    "init",
    "doctor",
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print("attnbench", attnbench.__version__)
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # CI, schedulers and a lost terminal stop a job this way. Exiting properly removes the scratch
    # checkouts. Under nohup the second stays ignored.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    forgive_failed_writes()
    app = typer.Typer(
        help="Benchmarks and regression tracking for GPU attention kernels.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    wanted = sys.argv[1:2] if sys.argv[1:2] and sys.argv[1] in COMMANDS else COMMANDS
    for name in wanted:
        app.command(name)(import_module(f"{__name__}.{name}").command)
    try:
        app(prog_name="attnbench")
    except SystemExit as end:
        # A reader that has gone, such as `head`, wanted no more. A full disk is a failure.
        if (failure := stdout_failure()) and not isinstance(failure, BrokenPipeError):
            print(f"attnbench: cannot write to stdout: {failure.strerror}", file=sys.stderr)
            sys.exit(end.code or Exit.HARNESS_FAILED)
        raise
    except AttnbenchError as error:
        print(f"attnbench: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except Exception:
        traceback.print_exc()
        sys.exit(Exit.HARNESS_FAILED)
