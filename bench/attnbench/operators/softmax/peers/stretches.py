"""A mask as FlashAttention-4 gets it: lists of blocks, and each query's stretch of keys."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.reference import in_band
from attnbench.operators.softmax.visibility import index_grid

BLOCK_ROWS = 128
ROWS_AT_ONCE = 8 * BLOCK_ROWS


class Stretches(NamedTuple):
    """Of a size of 1 along the batch and the heads, if the mask is the same along them."""

    firsts: Tensor  # (batch, heads, queries)
    stops: Tensor
    partial: Tensor  # (batch, heads, blocks of queries, blocks of keys)
    full: Tensor


def find_stretches(case: Case, mask_mod: Callable[..., Tensor], block_keys: int) -> Stretches:
    """Raises NotImplementedError if some stretch has a gap other than a whole block."""
    request, head, rows, key = index_grid(case, case.runs[0])
    pieces = []
    for row in rows.split(ROWS_AT_ONCE, 2):
        seen = mask_mod(request, head, row, key)
        if (band := in_band(case, row + case.kv_len - case.seq_len, key)) is not None:
            seen = seen & band
        seen = seen[(None,) * (4 - seen.dim())].expand(-1, -1, row.shape[2], case.kv_len)
        firsts = seen.byte().argmax(3, keepdim=True)
        stops = (case.kv_len - seen.flip(3).byte().argmax(3, True)) * seen.any(3, keepdim=True)
        blocks = _in_blocks(seen, block_keys)
        is_used, is_full = blocks.any((3, 5), keepdim=True), blocks.all((3, 5))
        if not torch.equal(
            blocks, _in_blocks((key >= firsts) & (key < stops), block_keys) & is_used
        ):
            raise NotImplementedError("mask: each query must see one stretch of keys, less blocks")
        pieces.append((firsts[..., 0], stops[..., 0], is_used[..., 0, :, 0] & ~is_full, is_full))
    return Stretches(*(torch.cat(each, 2) for each in zip(*pieces, strict=True)))


def listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """How many of each row's blocks are set, and the numbers of those first."""
    order = blocks.byte().argsort(dim=-1, descending=True, stable=True)
    return blocks.sum(-1).int().contiguous(), order.int().contiguous()


def _in_blocks(seen: Tensor, block_keys: int) -> Tensor:
    padded = pad(seen, (0, -seen.shape[3] % block_keys, 0, -seen.shape[2] % BLOCK_ROWS))
    blocks: Tensor = padded.unflatten(3, (-1, block_keys)).unflatten(2, (-1, BLOCK_ROWS))
    return blocks
