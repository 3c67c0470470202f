"""Starts a nursery, `python -P boot.py REQUESTS_FD`, or a worker: `... CHANNEL_FD LIFELINE_FD`."""

import fcntl
import gc
import os
import signal
import sys
from importlib import import_module, util
from pathlib import Path


def die_with_parent(lifeline: int) -> None:
    """Has the kernel kill our process group when the pipe closes, even if we hang in C."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def load_harness() -> None:
    """By location, since this interpreter may have another attnbench installed, or none."""
    spec = util.spec_from_file_location("attnbench", Path(__file__).parents[2] / "__init__.py")
    assert spec and spec.loader
    sys.modules["attnbench"] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["attnbench"])


def main() -> None:
    channel, *lifeline = map(int, sys.argv[1:])
    if lifeline:
        die_with_parent(*lifeline)
    serve = import_module("attnbench.measure.worker.serve").serve
    gc.freeze()  # so that no collection walks all of torch
    gc.enable()
    serve(
        channel
        if lifeline
        else import_module("attnbench.measure.worker.forking").fork_workers(channel)
    )


if __name__ == "__main__":
    gc.disable()  # collections slow torch's import by a seventh
    load_harness()
    main()
