"""Attention calls stored in a safetensors file.

A call is three tensors of shape (batch, heads, seq, head_dim), named `q`, `k` and `v`. In a file of
several calls they are `NAME.q` and so on, and `file.safetensors#NAME` picks one call. Its options
are in the file's metadata, and its mask and bias, if it has them, are `NAME.mask` and `NAME.bias`.
Those are (batch, heads, queries, keys), where a size of 1 broadcasts. `NAME.sinks` is (heads,).
If a call's requests are unequal, its options list their lengths, and each is padded at its end.
A reference ends in `@DIGEST` where files of one name must be told apart.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import cycle
from operator import index
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from attnbench.core.lengths import each_request

if TYPE_CHECKING:
    from torch import Tensor

    from attnbench.operators.softmax.inputs import Inputs

SUFFIX = ".safetensors"
AXES = ("batch", "heads", "seq_len", "head_dim", "kv_heads", "kv_len", "head_dim_v")
OPTIONS = ("dtype", "causal", "window", "scale", "mask", "score", "softcap", "sinks")
LENGTHS = "lengths"  # among the stored options: each request's queries and keys
CAPTURED = "captured"  # as a `mask` or a `score`: the call's own
FORMAT_VERSION = 3  # 2 lacks lengths, softcap and sinks; in 1, masks have every row and key
_METADATA_KEY = "attnbench"
_ROLES = ("q", "k", "v", "mask", "bias", "sinks")
_REFERENCE = re.compile(rf"(.*{re.escape(SUFFIX)})(?:#([^/]*?))?(?:@[0-9a-f]+)?", re.DOTALL)
_CHUNK_BYTES = 2**20


class Description(NamedTuple):
    shapes: dict[str, int]  # by axis
    options: dict[str, Any]
    tensors: set[str]
    lengths: list[tuple[int, int]]  # empty if its requests are alike


def metadata(options: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """A file's, given the options of each call by its name."""
    return {_METADATA_KEY: json.dumps({"version": FORMAT_VERSION, "calls": options})}


def split(reference: str) -> tuple[str, str]:
    """The file, and the call if one is named."""
    found = _REFERENCE.fullmatch(reference)
    return (found[1], found[2] or "") if found else (reference, "")


def is_reference(value: object) -> bool:
    """`value` is any value of `inputs`."""
    return split(str(value))[0].endswith(SUFFIX)


def join(path: str, call: str) -> str:
    return f"{path}#{call}" if call else path


def describe_calls(reference: str) -> dict[str, Description]:
    """By each call's own reference. Raises ValueError."""
    path, wanted = split(reference)
    calls = _open(path).calls
    if wanted.isdecimal() and wanted not in calls:  # a capture pads its numbers to one width
        wanted = next((each for each in calls if each.lstrip("0") == wanted.lstrip("0")), wanted)
    if wanted and wanted not in calls:
        names = [*map(repr, calls)]
        known = f"{names[0]} to {names[-1]}" if len(names) > 10 else ", ".join(names)
        raise ValueError(f"it has no call {wanted!r}, only {known}")
    return {join(path, call): calls[call] for call in ([wanted] if wanted else calls)}


def has_tensor(reference: object, role: str) -> bool:
    """`reference` is any value of `inputs`."""
    path, call = split(str(reference))
    return is_reference(reference) and role in _open(path).calls[call].tensors


def digest(reference: object) -> str:
    """Of one call's tensors, wherever it is stored. Empty for any other value of `inputs`."""
    path, call = split(str(reference))
    return _open(path).digest(call) if is_reference(reference) else ""


class _File:
    """What one version of a file holds. Its header is read once, however many calls it lists."""

    def __init__(self, path: str) -> None:
        from safetensors import safe_open

        self._path = Path(path)
        self._digests: dict[str, str] = {}
        with safe_open(path, "numpy") as file:  # which checks the header
            options = _options((file.metadata() or {}).get(_METADATA_KEY))
        with self._path.open("rb") as stream:
            self._header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            self._start = stream.tell()
        self._header.pop("__metadata__", None)
        shapes = {name: self._header[name]["shape"] for name in sorted(self._header)}
        self.calls = {
            call: Description(
                _axes(call, shapes),
                {axis: on for axis, on in options.get(call, {}).items() if axis != LENGTHS},
                {role for role in _ROLES if _name(call, role) in shapes},
                _lengths(call, options.get(call, {}).get(LENGTHS), shapes),
            )
            for call in (name[:-2] for name in shapes if name == "q" or name.endswith(".q"))
        }
        if not self.calls:
            raise ValueError("it holds no tensor named q, or NAME.q")

    def digest(self, call: str) -> str:
        if call not in self._digests:
            total = hashlib.sha256()
            with self._path.open("rb") as stream:
                for role in _ROLES:
                    if entry := self._header.get(_name(call, role)):
                        total.update(f"{role} {entry['dtype']} {entry['shape']}".encode())
                        first, stop = entry["data_offsets"]
                        stream.seek(self._start + first)
                        for offset in range(first, stop, _CHUNK_BYTES):
                            total.update(stream.read(min(_CHUNK_BYTES, stop - offset)))
            self._digests[call] = total.hexdigest()[:12]
        return self._digests[call]


def _open(path: str) -> _File:
    from safetensors import SafetensorError

    try:
        status = Path(path).stat()
        return _version_of(path, status.st_ino, status.st_size, status.st_ctime_ns)
    except (SafetensorError, OSError) as error:
        raise ValueError(f"not a safetensors file ({error})") from None


@lru_cache(maxsize=256)
def _version_of(path: str, *stamp: int) -> _File:
    return _File(path)


def look_up(role: str, inputs: Inputs) -> Callable[..., Tensor]:
    """The call's mask or bias, as a function of a request, a head, a row and a key."""
    from safetensors import safe_open

    path, call = split(inputs.case.feature("inputs"))
    with safe_open(path, "pt") as file:
        table: Tensor = file.get_tensor(_name(call, role)).to(inputs.q.device)
    requests, heads, rows, keys = table.shape

    def entry(request: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        # An axis that it does not vary along stays out of the result, which is then smaller.
        return table[
            request % requests if requests > 1 else 0,
            head if heads > 1 else 0,
            row if rows > 1 else 0,
            key if keys > 1 else 0 * key,
        ]

    return entry


def load_call(reference: str, inputs: Inputs) -> None:
    from safetensors import safe_open

    if inputs.case.inputs_digest not in ("", digest(reference)):
        raise NotImplementedError(f"{reference} was captured again after this run began")
    path, call = split(reference)
    with safe_open(path, "pt") as file:
        if "sinks" in inputs.extras and has_tensor(reference, "sinks"):
            inputs.extras["sinks"].copy_(file.get_tensor(_name(call, "sinks")))
        queries, keys = each_request(inputs.case.runs)
        for name, tensor in (("q", inputs.q), ("k", inputs.k), ("v", inputs.v)):
            if tensor is not None:
                stored = cycle(file.get_tensor(_name(call, name)).transpose(1, 2))
                for own in tensor.split(queries if name == "q" else keys):
                    own.copy_(next(stored)[: len(own)])
                if not tensor.isfinite().all():
                    raise NotImplementedError(
                        f"the captured {name} is not finite in {tensor.dtype}"
                    )


def _options(metadata: str | None) -> dict[str, dict[str, Any]]:
    if metadata is None:  # a file made by hand
        return {}
    try:
        document = json.loads(metadata)
        if (version := document["version"]) in range(1, FORMAT_VERSION + 1):
            return {
                call: {axis: options[axis] for axis in (*OPTIONS, LENGTHS) if axis in options}
                for call, options in document["calls"].items()
            }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError("its metadata is damaged") from None
    raise ValueError(f"format version {version!r} needs a newer attnbench")


def _axes(call: str, shapes: dict[str, list[int]]) -> dict[str, int]:
    if not re.fullmatch(r"[\w.-]*", call):
        raise ValueError(f"{call!r} cannot stand in a case's id: use letters, digits and dots")
    q, k, v = (shapes.get(_name(call, name), []) for name in "qkv")
    is_whole = len(q) == len(k) == len(v) == 4 and all([*q, *k, *v])
    if not is_whole or (q[0], q[3]) != (k[0], k[3]) or k[:3] != v[:3]:
        names = ", ".join(_name(call, name) for name in "qkv")
        raise ValueError(f"{names} must be (batch, heads, seq, head_dim), not {q}, {k}, {v}")
    return dict(zip(AXES, (*q, *v[1:]), strict=True))


def _lengths(call: str, listed: Any, shapes: dict[str, list[int]]) -> list[tuple[int, int]]:
    if listed is None:
        return []
    (batch, _, most_queries, _), most_keys = shapes[_name(call, "q")], shapes[_name(call, "k")][2]
    with suppress(TypeError, ValueError):
        pairs = [(index(queries), index(keys)) for queries, keys in listed]
        if len(pairs) == batch and all(
            0 < q <= most_queries and 0 < k <= most_keys for q, k in pairs
        ):
            return pairs
    raise ValueError("its metadata is damaged")


def _name(call: str, tensor: str) -> str:
    return f"{call}.{tensor}" if call else tensor
