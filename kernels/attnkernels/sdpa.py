"""torch's `scaled_dot_product_attention`, on the flash kernels."""

import math
import sys

import torch
from torch import Size, Tensor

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
    leading, kv_heads = _leading_axes(query.shape, key.shape, value.shape, enable_gqa)
    causal = False
    biases = sys.modules.get("torch.nn.attention.bias")  # slow to import
    if biases and isinstance(attn_mask, biases.CausalBias):
        causal = attn_mask.variant == biases.CausalVariant.LOWER_RIGHT
        attn_mask, is_causal = None, is_causal or not causal
    (queries, head_dim), (keys, value_dim), window = query.shape[-2:], value.shape[-2:], None
    if attn_mask is not None:
        check_broadcast("attn_mask", attn_mask.shape, (*leading, queries, keys))
        attn_mask = _as_four_axes(attn_mask, leading)
    if is_causal and queries < keys:
        key, value = key[..., :queries, :], value[..., :queries, :]
        attn_mask = None if attn_mask is None else attn_mask[..., :queries]
    if is_causal and queries > keys:
        window = queries, queries - keys
    elif is_causal:
        causal = True
    if head_dim == 0:  # every product is 0
        query, key = (torch.nn.functional.pad(each, (0, 1)) for each in (query, key))
    if value_dim == 0 or 0 in leading:  # an empty result, whose gradients are 0
        return (query.sum() + key.sum() + value.sum()).expand(*leading, queries, value_dim)
    if kv_heads is not None:
        batch, heads = math.prod(leading[:-1]), math.prod(leading[-1:])
        query = _as_four_axes(query, leading).expand(batch, heads, -1, -1)
        key, value = (_with_heads(_as_four_axes(t, leading), batch, kv_heads) for t in (key, value))
    is_mask = attn_mask is not None and attn_mask.dtype == torch.bool
    out: Tensor = flash_attention(
        query,
        key,
        value,
        causal=causal,
        window=window,
        scale=scale,
        mask=attn_mask if is_mask else None,
        bias=None if is_mask else attn_mask,
        dropout=dropout_p,
    )
    return out if len(leading) == 2 else out.reshape(*leading, *out.shape[2:])


def _leading_axes(
    query: Size, key: Size, value: Size, enable_gqa: bool
) -> tuple[tuple[int, ...], int | None]:
    """Those of the output, of which the last is the heads; and the heads that K and V get.

    None says that the three tensors can be taken as they are.
    """
    for name, shape in (("query", query), ("key", key), ("value", value)):
        if len(shape) < 2 + enable_gqa:
            raise ValueError(f"{name} is {tuple(shape)}, which has too few axes")
    if key[-2] != value[-2]:
        raise ValueError(f"value is {tuple(value)}, but key is {tuple(key)}")
    if (
        len(query) == len(key) == len(value) == 4
        and query[0] == key[0] == value[0]
        and key[1] == value[1]
        and (enable_gqa or query[1] == key[1])
    ):
        return query[:2], None
    shapes = [shape[:-2] for shape in (query, key, value)]
    kv_heads = math.lcm(*shapes[1][-1:], *shapes[2][-1:])
    if enable_gqa:
        shapes = [Size((*shape[:-1], query[-3])) for shape in shapes]
    return torch.broadcast_shapes(*shapes), kv_heads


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
