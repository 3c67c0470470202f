"""Keeps calls on disk as they come, so that a capture needs the memory of one call."""

import json
import os
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import torch

from attnbench.operators.softmax import captured
from attnbench.operators.softmax.capturing.calls import Call
from attnbench.text.wording import counted

_CHUNK_BYTES = 2**22
_DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.bool: "BOOL",
}


class _Stored(NamedTuple):
    dtype: torch.dtype
    shape: list[int]
    start: int
    size: int


class Recorder:
    """Any thread may add to it."""

    def __init__(self, folder: Path, limit: int | None) -> None:
        self._spool = TemporaryFile(dir=folder)  # noqa: SIM115
        self._limit, self._process = limit, os.getpid()
        self._lock = threading.Lock()
        self._calls: list[tuple[dict[str, _Stored], dict[str, object]]] = []
        self._left_out: Counter[str] = Counter()
        self._with_dropout = 0
        self._failure: OSError | None = None

    @property
    def wants_more(self) -> bool:
        # A forked process, such as a data loader's, shares the spool but not the list of calls.
        is_open = os.getpid() == self._process and not self._failure
        return is_open and len(self._calls) != self._limit

    def add(self, call: Call | str) -> None:
        """A string says why a call cannot be replayed."""
        with self._lock:
            if not self.wants_more:
                return
            if isinstance(call, str):
                self._left_out[call] += 1
                return
            try:
                stored = {role: self._store(tensor) for role, tensor in call.tensors.items()}
            except OSError as error:  # for `save` to raise, as this is inside the model
                self._failure = error
                return
            self._calls.append((stored, call.options))
            self._with_dropout += call.has_dropout

    def stop(self) -> bool:
        """Whether there is anything for `save` to do."""
        with self._lock:
            self._limit = len(self._calls)
        return bool(self._calls or self._failure)

    def omissions(self) -> str:
        sentences = [f"Left out {counted(n, 'call')}: {why}." for why, n in self._left_out.items()]
        if self._with_dropout:
            sentences.append(
                f"The dropout of {counted(self._with_dropout, 'call')} is not replayed."
            )
        return " ".join(sentences)

    def save(self, path: Path) -> None:
        """In safetensors' format. Its library would need every tensor in memory at once."""
        if self._failure:
            raise self._failure
        width = len(str(len(self._calls) - 1))
        named = {f"{number:0{width}}": call for number, call in enumerate(self._calls)}
        tensors = [
            (f"{name}.{role}", each) for name in named for role, each in named[name][0].items()
        ]
        tensors.sort(key=lambda pair: -pair[1].dtype.itemsize)  # so that each is aligned
        options = {name: options for name, (_, options) in named.items()}
        header: dict[str, object] = {"__metadata__": captured.metadata(options)}
        end = 0
        for name, each in tensors:
            offsets = [end, end := end + each.size]
            header[name] = {
                "dtype": _DTYPES[each.dtype],
                "shape": each.shape,
                "data_offsets": offsets,
            }
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        with path.open("wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for _, each in tensors:
                self._spool.seek(each.start)
                for done in range(0, each.size, _CHUNK_BYTES):
                    file.write(self._spool.read(min(_CHUNK_BYTES, each.size - done)))

    def close(self) -> None:
        self.stop()
        with suppress(OSError):  # a full disk has already been reported
            self._spool.close()

    def _store(self, tensor: torch.Tensor) -> _Stored:
        start = self._spool.tell()
        self._spool.write(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
        self._spool.flush()
        return _Stored(tensor.dtype, list(tensor.shape), start, tensor.nbytes)
