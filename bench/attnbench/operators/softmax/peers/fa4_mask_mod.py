"""In a module of its own, since FlashAttention-4's cache on disk cannot recognise a closure."""

from typing import Any

from cutlass import Int32, cute
from flash_attn.cute.utils import scalar_to_ssa


@cute.jit
def within_stretch(request: Any, head: Any, row: Any, key: Any, lengths: Any, ends: Any) -> Any:
    """It is called only on the blocks that are partly seen."""
    first = scalar_to_ssa(ends[0][request[0], head[0], row[0]], Int32)
    stop = scalar_to_ssa(ends[1][request[0], head[0], row[0]], Int32)
    return (key >= first) & (key < stop)
