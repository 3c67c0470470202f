"""Processes that have imported torch and done nothing else, from which workers are forked.

They outlast a run, so that the next one in this process starts at once. No code under test ever
runs in one, so nothing passes from a worker to a later one.
"""

import atexit
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

MOST_KEPT = 4
# Of the variables that are read before a worker is forked. It sets all others for itself.
_READ_AT_START = (
    *("PYTHON", "LD_", "MALLOC_", "GLIBC_", "LANG", "LC_", "TMP", "HOME"),
    *("TORCH", "PYTORCH", "ATEN", "KINETO", "CUDA", "TRITON", "NPY_"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_"),
)

_nurseries: dict[object, "Nursery"] = {}
_choosing = threading.Lock()


class Nursery:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                env=variables,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                start_new_session=True,
            )

    def fork(self, handles: Sequence[int]) -> None:
        """`worker.forking` says what they are. If it has died, they just close."""
        with suppress(ConnectionError):
            socket.send_fds(self._socket, [b"."], handles)

    def preload(self, module: str) -> None:
        """So that workers which are forked later need not each import it."""
        with suppress(ConnectionError):
            self._socket.send(module.encode())

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self, *, at_once: bool = False) -> None:
        """Its workers go on."""
        self._socket.close()
        if at_once:
            self._process.kill()
        self._process.wait()


def nursery_for(command: Sequence[str], variables: Mapping[str, str]) -> Nursery:
    early = {name: value for name, value in variables.items() if name.startswith(_READ_AT_START)}
    early.pop("CUDA_VISIBLE_DEVICES", None)
    folder = os.getcwd() if "PYTHONPATH" in early else None  # noqa: PTH109 (it may be relative)
    key = *command, frozenset(early.items()), folder, frozenset(os.sched_getaffinity(0))
    with _choosing:
        found = _nurseries.pop(key, None)
        _nurseries[key] = found if found and found.alive else Nursery(command, variables)
        if len(_nurseries) > MOST_KEPT:
            _nurseries.pop(next(iter(_nurseries))).close()
        return _nurseries[key]


@atexit.register
def _close_all() -> None:
    while _nurseries:
        _nurseries.popitem()[1].close(at_once=True)


os.register_at_fork(after_in_child=_nurseries.clear)
