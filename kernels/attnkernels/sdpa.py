"""torch's `scaled_dot_product_attention`, on the flash kernels."""

import math
import sys

import torch
from torch import Tensor

from attnkernels.flash import flash_attention
from attnkernels.problem import check_broadcast


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """With the arguments and the meaning of torch's function.

    So `is_causal` aligns the first query to the first key, where `flash_attention` aligns the last.
    """
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        if tensor.dim() < 2 + enable_gqa:
            raise ValueError(f"{name} is {tuple(tensor.shape)}, which has too few axes")
    if key.shape[-2] != value.shape[-2]:
        raise ValueError(f"value is {tuple(value.shape)}, but key is {tuple(key.shape)}")
    causal = False
    biases = sys.modules.get("torch.nn.attention.bias")  # slow to import
    if biases and isinstance(attn_mask, biases.CausalBias):
        causal = attn_mask.variant == biases.CausalVariant.LOWER_RIGHT
        attn_mask, is_causal = None, is_causal or not causal
    leading, kv_heads = _leading_axes(query, key, value, enable_gqa)
    queries, keys, window = query.shape[-2], key.shape[-2], None
    if attn_mask is not None:
        check_broadcast("attn_mask", attn_mask.shape, (*leading, queries, keys))
        attn_mask = _as_four_axes(attn_mask, leading)
    if is_causal and queries > keys:
        window = queries, queries - keys
    elif is_causal:
        causal, key, value = True, key[..., :queries, :], value[..., :queries, :]
        attn_mask = None if attn_mask is None else attn_mask[..., :queries]
    if query.shape[-1] == 0:  # every product is 0
        query, key = (torch.nn.functional.pad(each, (0, 1)) for each in (query, key))
    if value.shape[-1] == 0:
        return (query[..., :0] @ key[..., :0].mT @ value).expand(*leading, queries, 0)
    batch, heads = math.prod(leading[:-1]), math.prod(leading[-1:])
    is_mask = attn_mask is not None and attn_mask.dtype == torch.bool
    out: Tensor = flash_attention(
        _as_four_axes(query, leading).expand(batch, heads, -1, -1),
        _with_heads(_as_four_axes(key, leading), batch, kv_heads),
        _with_heads(_as_four_axes(value, leading), batch, kv_heads),
        causal=causal,
        window=window,
        scale=scale,
        mask=attn_mask if is_mask else None,
        bias=None if is_mask else attn_mask,
        dropout=dropout_p,
    )
    return out if len(leading) == 2 else out.reshape(*leading, *out.shape[2:])


def _leading_axes(
    query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool
) -> tuple[tuple[int, ...], int]:
    """Those of the output, of which the last is the heads; and the heads that K and V get."""
    shapes = [tuple(each.shape[:-2]) for each in (query, key, value)]
    kv_heads = math.lcm(*shapes[1][-1:], *shapes[2][-1:])
    if enable_gqa:
        shapes = [(*shape[:-1], query.shape[-3]) for shape in shapes]
    if shapes[0] == shapes[1] == shapes[2]:  # torch takes microseconds
        return shapes[0], kv_heads
    return tuple(torch.broadcast_shapes(*shapes)), kv_heads


def _as_four_axes(tensor: Tensor, leading: tuple[int, ...]) -> Tensor:
    """Those before the heads become one, which has a size of 1 if they all have."""
    if tensor.dim() == 4 and len(leading) == 2:
        return tensor
    tensor = tensor[(None,) * (max(len(leading) + 2, 4) - tensor.dim())]
    if math.prod(tensor.shape[:-3]) != 1:
        tensor = tensor.expand(*leading[:-1], -1, -1, -1)
    return tensor.flatten(0, -4)


def _with_heads(tensor: Tensor, batch: int, heads: int) -> Tensor:
    if tensor.shape[1] != heads:
        tensor = tensor.repeat_interleave(heads // tensor.shape[1], 1)
    return tensor if len(tensor) == batch else tensor.expand(batch, -1, -1, -1).contiguous()
