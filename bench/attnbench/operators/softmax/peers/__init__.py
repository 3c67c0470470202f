"""The built-in values of `impl`. A new peer is a file here and a name below.

Sweeps are read without torch, so these files import it only within their `prepare` functions.
"""

from collections.abc import Mapping
from importlib import import_module

from attnbench.core.implementation import Implementation

_MODULES = (
    *("ours", "sdpa", "flex", "fa2", "fa3", "fa4"),
    *("flashinfer", "flashmla", "attn_gym", "ffpa"),
)

BUILT_IN: Mapping[str, Implementation] = {
    name: entry
    for module in _MODULES
    for name, entry in import_module(f"{__name__}.{module}").ENTRIES.items()
}
