"""Benchmarks and regression tracking for GPU attention kernels.

>>> results = attnbench.run(impl=[my_function, "sdpa"], N=[1024, 4096], d=128)
>>> results.to_pandas()
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["AttnbenchError", "Case", "Operator", "Results", "UsageError", "capture", "load", "run"]

if TYPE_CHECKING:
    from attnbench.api.results import Results, load
    from attnbench.api.running import run
    from attnbench.core.errors import AttnbenchError, UsageError
    from attnbench.core.operator import Operator
    from attnbench.operators.softmax.capturing import capture
    from attnbench.operators.softmax.case import Case

    __version__: str
else:
    # Each is imported at first use: a worker loads this package with nothing but torch installed.
    _HOMES = {
        "capture": "operators.softmax.capturing",
        "Operator": "core.operator",
        "run": "api.running",
        "Case": "operators.softmax.case",
        **dict.fromkeys(("Results", "load"), "api.results"),
        **dict.fromkeys(("AttnbenchError", "UsageError"), "core.errors"),
    }

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
