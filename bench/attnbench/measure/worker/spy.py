"""Learns what Triton did during a call: which kernels, tuned how, compiled or interpreted."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any
from unittest.mock import patch

from attnbench.core.results import Kernel, Tiling


@dataclass
class TritonActivity:
    launched: dict[str, Kernel] = field(default_factory=dict)
    autotuned: dict[str, str] = field(default_factory=dict)
    tiles: list[Tiling] = field(default_factory=list)
    interpreted: bool = False
    compiled: bool = False  # something was not in the cache

    @property
    def kernels(self) -> dict[str, Kernel]:
        return {
            name: replace(kernel, autotuned=self.autotuned.get(name))
            for name, kernel in self.launched.items()
        }


@contextmanager
def spy_on_triton() -> Iterator[TritonActivity]:
    activity = TritonActivity()
    triton = sys.modules.get("triton")
    if triton is None:
        yield activity
        return

    def launched(kernel: Any) -> None:
        activity.launched[kernel.name] = Kernel(
            name=kernel.name,
            registers=getattr(kernel, "n_regs", None),
            spills=getattr(kernel, "n_spills", None),
            shared_bytes=kernel.metadata.shared,
        )

    def tuned(tuner: Any) -> None:
        activity.autotuned[tuner.base_fn.__name__] = str(tuner.best_config)

    def interpreted(function: Any) -> None:
        activity.interpreted = True
        activity.launched[function.fn.__name__] = Kernel(name=function.fn.__name__)

    def compiled(*, cache_hit: bool, **_: object) -> None:
        activity.compiled |= not cache_hit

    with ExitStack() as patches:
        patches.enter_context(_after(triton.compiler.CompiledKernel, "launch_metadata", launched))
        patches.enter_context(_after(triton.runtime.Autotuner, "run", tuned))
        if interpreter := sys.modules.get("triton.runtime.interpreter"):
            patches.enter_context(_after(interpreter.InterpretedFunction, "run", interpreted))
        patches.enter_context(patch.object(triton.knobs.compilation, "listener", compiled))
        # Launchers that bypass Triton's dispatch go back to it when they find a hook.
        patches.enter_context(patch.object(triton.knobs.runtime, "launch_enter_hook", _ignore))
        patches.enter_context(_listening(activity.tiles))
        yield activity


@contextmanager
def _listening(tiles: list[Tiling]) -> Iterator[None]:
    """`attnkernels` logs the tiles of each launch that a hook sees."""

    def keep(record: logging.LogRecord) -> bool:
        if isinstance(record.args, dict):
            known = {field.name for field in fields(Tiling)}
            tiles.append(Tiling(**{name: record.args[name] for name in known & record.args.keys()}))
        return False

    logger = logging.getLogger("attnkernels.tiles")
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
        logger.setLevel(level)


def _ignore(metadata: object) -> None:
    pass


def _after(owner: type, method: str, observe: Callable[[Any], None]) -> Any:
    original = getattr(owner, method)

    def observed(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        result = original(self, *arguments, **keywords)
        observe(self)
        return result

    return patch.object(owner, method, observed)
