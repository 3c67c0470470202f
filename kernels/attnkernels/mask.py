"""Boolean masks, sorted once into blocks that are empty, full or partial."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnkernels.common.mask_building import (
    BYTE,
    in_bytes,
    list_blocks,
    new_blocks,
    new_lists,
    sort_blocks,
)
from attnkernels.common.mask_lists import MASK_BLOCK
from attnkernels.compat import is_eager
from attnkernels.operands import unexpanded
from attnkernels.problem import check_broadcast

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
PAIRS_AT_ONCE = 2**27  # twice that if compiled, or the host would not keep up
FIRST_ROOM = 8192  # for partial blocks: 32 MiB. A mask that has more is gone through twice


class Mask(NamedTuple):
    """What `make_mask` gives. Only `shape` is public."""

    shape: tuple[int, ...]
    bits: Tensor
    by_query: Tensor
    by_key: Tensor


def make_mask(
    source: "MaskMod | Tensor | BlockMask",
    batch: int,
    heads: int,
    queries: int,
    keys: int,
    *,
    device: torch.device | str | None = None,
    compiled: bool = False,
) -> Mask:
    """Prepares a mask for any number of calls of `flash_attention`. It waits for the GPU.

    Args:
        source: says which keys each query sees. It is a function like FlexAttention's `mask_mod`,
            a bool tensor that broadcasts to the four sizes, or FlexAttention's BlockMask.
        batch: like the other sizes, 1 makes a mask that serves any size.
        heads: those of q.
        queries: of one request.
        keys: of one request.
        device: by default the source's. For a function, it is the GPU if there is one.
        compiled: run a function through `torch.compile`. That takes seconds for each new function
            or size, and pays if a long mask is made again at every step.
    """
    from torch.nn.attention.flex_attention import BlockMask  # slow to import

    shape = batch, heads, queries, keys
    if not all(type(size) is int and size > 0 for size in shape):
        raise ValueError(f"batch, heads, queries and keys must be positive integers, not {shape}")
    if isinstance(source, Tensor):
        seen = _checked(source, shape).to(device)
        return Mask(shape, *_sorted(lambda: [(0, seen)], seen.shape, seen.device, FIRST_ROOM))
    if isinstance(source, BlockMask):
        check_broadcast("the BlockMask", source.shape, shape)
        device, sizes = device or source.kv_indices.device, source.shape
        mask_mod = _as_function(source)
    elif callable(source):
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        mask_mod, sizes = source, shape
    else:
        raise TypeError(f"source must be a function, a tensor or a BlockMask, not {source!r}")

    batch, heads, queries, keys = sizes
    rows = torch.arange(queries, device=device)
    if batch * heads > 1:  # one pair shows whether the function tells them apart
        batch, heads = unexpanded(_evaluate(mask_mod, batch, heads, rows[:1], 1), 2).shape[:2]
    evaluate, size = _compiled() if compiled else _evaluate, MASK_BLOCK.value
    at_once = max(PAIRS_AT_ONCE * (1 + compiled) // (batch * heads * keys * size), 1) * size

    def parts() -> Iterator[tuple[int, Tensor]]:
        for first in range(0, queries, at_once):
            yield first, evaluate(mask_mod, batch, heads, rows[first : first + at_once], keys)

    return Mask(shape, *_sorted(parts, (batch, heads, queries, keys), rows.device, FIRST_ROOM))


def as_mask(mask: Any, shape: tuple[int, ...]) -> Mask:
    """A bool tensor gets a slot for every block, as counting the partial ones would be a wait."""
    if isinstance(mask, Tensor):
        seen = _checked(mask, shape)
        mask = Mask(shape, *(_with_all_slots if is_eager() else _operator)(seen))
    elif not isinstance(mask, Mask):
        raise TypeError(f"mask must be a bool tensor or come from make_mask, not {mask!r}")
    check_broadcast("mask", mask.shape, shape)
    return cast(Mask, mask)


def _checked(seen: Tensor, shape: tuple[int, ...]) -> Tensor:
    if seen.dtype != torch.bool:
        raise TypeError(f"mask must be torch.bool, not {seen.dtype}: give numbers as `bias`")
    check_broadcast("mask", seen.shape, shape)
    return unexpanded(seen[(None,) * (4 - seen.dim())])


def _as_function(blocks: "BlockMask") -> MaskMod:
    """As in FlexAttention, only the blocks that are listed as partial ask `mask_mod`."""
    from torch.nn.attention.flex_attention import BlockMask

    listed, (down, across) = blocks.to_dense().bool(), blocks.BLOCK_SIZE
    partial = BlockMask.from_kv_blocks(blocks.kv_num_blocks, blocks.kv_indices).to_dense().bool()
    full = listed & ~partial

    def is_seen(b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Tensor:
        block = b, h, q // down, k // across
        return full[block] | partial[block] & blocks.mask_mod(b, h, q, k)

    return is_seen


class _Gathering(TorchFunctionMode):
    """`table[index]` would read a single index's value, which vmap cannot.

    FlexAttention's own remedy takes milliseconds for each lookup.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.__getitem__:
            return func(*args, **kwargs or {})
        table, where = args[0], args[1] if isinstance(args[1], tuple) else (args[1],)
        indices = [each for each in where if isinstance(each, Tensor)]
        if not indices or not all(isinstance(each, Tensor | int) for each in where):
            return func(*args)
        chosen = tuple(slice(None) if isinstance(each, Tensor) else each for each in where)
        return torch.ops.aten.index(table[chosen], indices)


def _evaluate(mask_mod: MaskMod, batch: int, heads: int, rows: Tensor, keys: int) -> Tensor:
    """On these queries, of every request and head, and on every key."""
    axes = [torch.arange(size, device=rows.device) for size in (batch, heads, keys)]
    axes.insert(2, rows)
    for axis in reversed(range(len(axes))):
        mask_mod = torch.vmap(mask_mod, tuple(0 if each == axis else None for each in range(4)))
    with _Gathering():
        seen = mask_mod(*axes)
    if seen.dtype != torch.bool or seen.dim() != len(axes):
        raise TypeError(
            f"the mask's function must return booleans, one for each pair, not {seen.dtype} "
            f"of shape {tuple(seen.shape[len(axes) :])}"
        )
    return seen


def _evaluate_in_bytes(
    mask_mod: MaskMod, batch: int, heads: int, rows: Tensor, keys: int
) -> Tensor:
    """The last row fills up the last byte."""
    places = torch.arange(len(rows) + -len(rows) % BYTE, device=rows.device)
    return in_bytes(_evaluate(mask_mod, batch, heads, rows[places.clamp(max=len(rows) - 1)], keys))


@cache
def _compiled() -> Callable[..., Tensor]:
    # In tiles, what depends on the query or on the key alone is not computed for every pair.
    options: Any = {"triton.prefer_nd_tiling": True, "unroll_reductions_threshold": BYTE + 1}
    return torch.compile(_evaluate_in_bytes, dynamic=False, options=options)


def _sorted(
    parts: Callable[[], Iterable[tuple[int, Tensor]]],
    sizes: Sequence[int],
    device: torch.device,
    room: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """`parts` gives some rows at a time, each with the first one's index."""
    blocks = new_blocks(sizes, device, room)
    for first, seen in parts():
        sort_blocks(seen, blocks, first)
        del seen  # before the next part is made
    lists = list_blocks(blocks.slots)
    count = max(int(blocks.count), 1)  # a row with no blocks reads slot 0
    if count > room:
        return _sorted(parts, sizes, device, count)
    return blocks.bits if count == room else blocks.bits[:count].clone(), *lists


def _with_all_slots(seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    blocks = new_blocks(seen.shape, seen.device)
    sort_blocks(seen, blocks)
    return blocks.bits, *list_blocks(blocks.slots)


_operator = torch.library.custom_op("attnkernels::sort_mask", _with_all_slots, mutates_args=())


@_operator.register_fake
def _shapes(seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    slots, bits, _ = new_blocks(seen.shape, seen.device)
    return bits, new_lists(slots), new_lists(slots.mT)
