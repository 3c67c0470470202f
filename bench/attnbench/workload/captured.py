"""Attention calls stored in a safetensors file.

A call is three tensors of shape (batch, heads, seq, head_dim), named `q`, `k` and `v`. In a file of
several calls they are `NAME.q` and so on, and `file.safetensors#NAME` picks one call.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attnbench.workload.inputs import Inputs

SUFFIX = ".safetensors"
AXES = ("batch", "heads", "seq_len", "head_dim", "kv_heads", "kv_len", "head_dim_v")


def split(reference: str) -> tuple[str, str]:
    path, found, call = reference.rpartition(f"{SUFFIX}#")
    return (path + SUFFIX, call) if found else (reference, "")


def join(path: str, call: str) -> str:
    return f"{path}#{call}" if call else path


def describe_calls(reference: str) -> dict[str, dict[str, int]]:
    """The axes that each call's shapes give. Raises ValueError."""
    from safetensors import SafetensorError, safe_open

    path, wanted = split(reference)
    try:
        with safe_open(path, "numpy") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise ValueError(f"not a safetensors file ({error})") from None
    calls = [name[:-2] for name in shapes if name == "q" or name.endswith(".q")]
    if not calls:
        raise ValueError("it holds no tensor named q, or NAME.q")
    if wanted and wanted not in calls:
        raise ValueError(f"it has no call {wanted!r}, only {', '.join(map(repr, calls))}")
    return {join(path, call): _axes(call, shapes) for call in ([wanted] if wanted else calls)}


def load_call(reference: str, inputs: Inputs) -> None:
    from safetensors import safe_open

    path, call = split(reference)
    with safe_open(path, "pt") as file:
        for name, tensor in (("q", inputs.q), ("k", inputs.k), ("v", inputs.v)):
            if tensor is not None:
                tensor.copy_(file.get_tensor(_name(call, name)).transpose(1, 2).flatten(0, 1))
                if not tensor.isfinite().all():
                    raise NotImplementedError(
                        f"the captured {name} is not finite in {tensor.dtype}"
                    )


def _axes(call: str, shapes: dict[str, list[int]]) -> dict[str, int]:
    if not re.fullmatch(r"[\w.-]*", call):
        raise ValueError(f"{call!r} cannot stand in a case's id: use letters, digits and dots")
    q, k, v = (shapes.get(_name(call, name), []) for name in "qkv")
    is_whole = len(q) == len(k) == len(v) == 4 and all([*q, *k, *v])
    if not is_whole or (q[0], q[3]) != (k[0], k[3]) or k[:3] != v[:3]:
        names = ", ".join(_name(call, name) for name in "qkv")
        raise ValueError(f"{names} must be (batch, heads, seq, head_dim), not {q}, {k}, {v}")
    return dict(zip(AXES, (*q, *v[1:]), strict=True))


def _name(call: str, tensor: str) -> str:
    return f"{call}.{tensor}" if call else tensor
