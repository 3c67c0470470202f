"""The script that a worker starts as: `python -P boot.py CHANNEL_FD LIFELINE_FD`."""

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


if __name__ == "__main__":
    channel, lifeline = map(int, sys.argv[1:])
    die_with_parent(lifeline)
    gc.disable()  # until it serves, as collections slow torch's import by a seventh
    load_harness()
    import_module("attnbench.measure.worker.serve").serve(channel)
