"""A nursery's side of it: forks a worker, and a keeper that ends all that the worker starts."""

import gc
import os
import signal
import socket
import threading
from contextlib import suppress
from importlib import import_module

from attnbench.core.children import kill_session

LONGEST_NAME = 256


def fork_workers(requests_fd: int) -> int:
    """Returns only in a new worker, with its channel.

    A request holds the worker's channel, its log, and a socket to its keeper. The keeper writes the
    worker's exit status there, sends the worker each signal whose number it reads, and ends the
    session when the socket closes.
    A request with none of these names a module to import.
    """
    signal.signal(signal.SIGCHLD, _reap)
    with socket.socket(fileno=requests_fd) as requests:
        while True:
            module, handles, *_ = socket.recv_fds(requests, LONGEST_NAME, 3)
            if not module:
                os._exit(0)
            if not handles:
                with suppress(ImportError):
                    import_module(module.decode())
                gc.freeze()
            elif not os.fork():
                break
            for handle in handles:
                os.close(handle)
    channel, log, lifeline = handles
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    if worker := os.fork():
        os.close(channel)
        _keep(worker, lifeline)
    os.close(lifeline)
    os.setpgid(0, 0)  # or a signal to its own group would reach the keeper
    os.set_inheritable(channel, False)
    return channel


def _reap(*_: object) -> None:
    """Ignoring the signal would do, but would lose the keepers' CPU time."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _keep(worker: int, lifeline: int) -> None:
    def report() -> None:
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        with suppress(OSError):
            os.write(lifeline, b"%d" % status)

    reporter = threading.Thread(target=report)
    reporter.start()
    with suppress(OSError):
        while order := os.read(lifeline, 1):
            if reporter.is_alive():
                with suppress(ProcessLookupError):
                    os.killpg(worker, order[0])
    kill_session(os.getpid())
    reporter.join()
    os.close(lifeline)
    os._exit(0)
