"""Boolean masks, sorted once into blocks that are empty, full or partial."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnkernels.common.mask_building import (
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
PAIRS_AT_ONCE = 2**27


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
        return _by_rows(lambda rows: seen[:, :, rows], seen.shape, shape)
    if isinstance(source, BlockMask):
        check_broadcast("the BlockMask", source.shape, shape)
        device, sizes = device or source.kv_indices.device, source.shape
        mask_mod = _as_function(source)
    elif callable(source):
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        mask_mod, sizes = source, shape
    else:
        raise TypeError(f"source must be a function, a tensor or a BlockMask, not {source!r}")

    requests, heads_at, queries_at, keys_at = (torch.arange(n, device=device) for n in sizes)
    if sizes[0] * sizes[1] > 1:  # one pair shows whether the function tells them apart
        pair = unexpanded(_evaluate(mask_mod, requests, heads_at, queries_at[:1], keys_at[:1]), 2)
        requests, heads_at = requests[: pair.shape[0]], heads_at[: pair.shape[1]]
    evaluate = _compiled() if compiled else _evaluate

    def seen_by(rows: slice) -> Tensor:
        return evaluate(mask_mod, requests, heads_at, queries_at[rows], keys_at)

    return _by_rows(seen_by, (len(requests), len(heads_at), *sizes[2:]), shape)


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


def _evaluate(mask_mod: MaskMod, *axes: Tensor) -> Tensor:
    """On every request, head, query and key of these."""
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


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(_evaluate, dynamic=False)


def _by_rows(
    evaluate: Callable[[slice], Tensor], sizes: tuple[int, ...], shape: tuple[int, ...]
) -> Mask:
    """Some rows at a time, to need far less memory than the whole mask would."""
    row_size = sizes[0] * sizes[1] * sizes[3]
    at_once = max(PAIRS_AT_ONCE // row_size // MASK_BLOCK.value, 1) * MASK_BLOCK.value
    all_kinds, all_bits = [], []
    for first in range(0, sizes[2], at_once):
        kinds, bits = sort_blocks(evaluate(slice(first, first + at_once)))
        all_kinds.append(kinds.permute(2, 0, 1, 3))
        all_bits.append(bits.unflatten(0, kinds.shape).movedim(2, 0)[all_kinds[-1] == 0])
    kinds = torch.cat(all_kinds)
    is_partial = kinds == 0
    counts = is_partial.flatten().cumsum(0, dtype=torch.int32).view_as(kinds)
    slots = torch.where(is_partial, counts - 1, kinds).movedim(0, 2).contiguous()
    bits = torch.cat([*all_bits, bits[:1]])  # never empty: a row with no blocks reads slot 0
    return Mask(shape, bits, *list_blocks(slots))


def _with_all_slots(seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    kinds, bits = sort_blocks(seen)
    own = torch.arange(kinds.numel(), dtype=kinds.dtype, device=kinds.device).view_as(kinds)
    return bits, *list_blocks(torch.where(kinds == 0, own, kinds))


_operator = torch.library.custom_op("attnkernels::sort_mask", _with_all_slots, mutates_args=())


@_operator.register_fake
def _shapes(seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    kinds, bits = new_blocks(seen)
    return bits, new_lists(kinds), new_lists(kinds.mT)
