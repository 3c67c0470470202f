"""Puts an attention call in a sweep's terms. NotImplementedError says why one cannot be."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.nn.attention.flex_attention import BlockMask

from attnbench.core.ruler import TORCH_DTYPES
from attnbench.operators.softmax.captured import CAPTURED, LENGTHS
from attnbench.operators.softmax.capturing.masks import Unpadded, find_band, find_padding

HIDDEN_BELOW = -5000  # models hide a key by adding -10,000 or less to its score
_SCORES_TRIED = (-300.0, -7.0, 0.5, 300.0)  # on which a score_mod must only add its bias
_DTYPE_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}


class Call(NamedTuple):
    tensors: dict[str, Tensor]  # on the CPU. They may be the model's own, so write them at once
    options: dict[str, Any]  # by axis
    has_dropout: bool


def of_sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Call:
    given = [_plain(each) for each in (query, key, value)]
    dtype, device = given[0].dtype, given[0].device.type
    if isinstance(attn_mask, CausalBias) and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)  # other calls are seen after autocast
    dtype = dtype if dtype in _DTYPE_NAMES else torch.float32
    batch = torch.broadcast_shapes(*(each.shape[:-3] for each in given))
    q, k, v = (_four_axes(each, batch).to(dtype) for each in given)
    if k.shape[1] != v.shape[1]:
        raise NotImplementedError("K and V have different numbers of heads")
    q = q.expand(-1, max(q.shape[1], k.shape[1]), -1, -1)
    k, v = _unrepeated(k, v)
    queries, keys = q.shape[2], k.shape[2]
    options: dict[str, Any] = {"dtype": _DTYPE_NAMES[dtype]}
    if scale is not None:
        if scale <= 0:
            raise NotImplementedError(f"the scale is {scale}")
        options["scale"] = float(f"{scale:.10g}")
    if isinstance(attn_mask, CausalBias):
        is_causal = attn_mask.variant == CausalVariant.UPPER_LEFT
        attn_mask, options["causal"] = None, not is_causal
    tensors, seen = {}, None
    if attn_mask is not None:
        seen = _four_axes(_unexpanded(_plain(attn_mask)), batch if len(batch) > 1 else None)
    if is_causal and queries <= keys:
        # SDPA aligns top-left, so no query sees the keys beyond the last one's own.
        k, v, keys, options["causal"] = k[:, :, :queries], v[:, :, :queries], queries, True
        seen = None if seen is None else seen[..., :keys]
    if seen is not None and seen.is_floating_point():
        added, seen = seen, seen > HIDDEN_BELOW
        if (bias := added.where(seen, 0)).any():
            tensors["bias"], options["score"] = bias, CAPTURED
    if is_causal and queries > keys:
        corner = _everywhere(queries, keys).tril()
        seen = corner if seen is None else seen & corner
    if seen is not None:
        band, rest = find_band(seen, queries, keys)
        if rest is not None and not tensors:
            if options.get("causal"):
                seen = seen & _everywhere(queries, keys).tril(keys - queries)
            if unpadded := find_padding(seen, len(q), queries, keys):
                options.pop("causal", None)
                return _of_requests(q, k, v, unpadded, options, bool(dropout_p))
        options |= band
        if rest is not None:
            tensors["mask"], options["mask"] = rest, CAPTURED
    return Call({"q": q, "k": k, "v": v, **tensors}, options, bool(dropout_p))


def _unrepeated(k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """Under a mask, models repeat each KV head for its group, where a kernel would share it."""
    for group in (size for size in range(k.shape[1], 1, -1) if k.shape[1] % size == 0):
        by_group = [each.unflatten(1, (-1, group)) for each in (k, v)]
        if all(each.equal(each[:, :, :1].expand_as(each)) for each in by_group):
            return by_group[0][:, :, 0], by_group[1][:, :, 0]
    return k, v


def _of_requests(
    q: Tensor, k: Tensor, v: Tensor, found: Unpadded, options: dict[str, Any], has_dropout: bool
) -> Call:
    """Each request's own tokens come first, and zeros fill it up to the longest."""

    def moved_up(tensor: Tensor, spans: list[slice]) -> Tensor:
        own = [each[:, span].transpose(0, 1) for each, span in zip(tensor, spans, strict=True)]
        return torch.nn.utils.rnn.pad_sequence(own, batch_first=True).transpose(1, 2)

    pairs = zip(found.queries, found.keys, strict=True)
    lengths = [[span.stop - span.start for span in pair] for pair in pairs]
    unequal = {LENGTHS: lengths} if any(each != lengths[0] for each in lengths) else {}
    tensors = {"q": moved_up(q, found.queries), "k": moved_up(k, found.keys)}
    return Call(
        tensors | {"v": moved_up(v, found.keys)}, options | found.band | unequal, has_dropout
    )


def of_fast_path(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Call:
    """nn.MultiheadAttention in inference, which projects and attends in one operator."""
    given, seen = [query, key, value], None
    if key.is_nested:  # as nn.TransformerEncoder makes of a padded batch
        rows = [torch.ones(len(each), dtype=torch.bool) for each in key.unbind()]
        seen = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)[:, None, None]
        given = [each.to_padded_tensor(0.0) for each in given]
    elif mask is not None:
        is_padding = mask.dim() == 2 and mask_type != 0
        seen = ~(mask[:, None, None] if is_padding else mask).bool()
    q, k, v = (
        torch.nn.functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip(given, weight.chunk(3), bias.chunk(3), strict=True)
    )
    return of_sdpa(q, k, v, seen)


def of_flex(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: BlockMask,
    scale: float,
) -> Call:
    query, key, value = map(_plain, (query, key, value))
    sizes, device = (*query.shape[:3], key.shape[2]), query.device
    seen = _on_every_pair(block_mask.mask_mod, sizes, device)
    rows, keys = (
        torch.arange(size, device=device) // block
        for size, block in zip(sizes[2:], block_mask.BLOCK_SIZE, strict=True)
    )
    if (seen & ~block_mask.to_dense().bool()[..., rows[:, None], keys]).any():
        raise NotImplementedError("FlexAttention's blocks hide more than its mask_mod")

    def scores(score: float) -> Tensor:
        given = torch.tensor(score, dtype=torch.float32, device=device)
        return _on_every_pair(lambda *pair: score_mod(given, *pair), sizes, device).float()

    bias = scores(0.0)
    for score in _SCORES_TRIED:
        if not torch.allclose(scores(score), bias + score, rtol=1e-6, atol=1e-4):
            raise NotImplementedError("FlexAttention's score_mod does more than add a bias")
    if torch.is_autocast_enabled(device.type):
        query = query.to(torch.get_autocast_dtype(device.type))
    return of_sdpa(
        query, key, value, bias.where(seen, -torch.inf) if bias.any() else seen, scale=scale
    )


def _on_every_pair(function: Callable[..., Tensor], sizes: Sequence[int], device: Any) -> Tensor:
    """Calls it as FlexAttention does. An axis that it does not vary along gets a size of 1."""
    for axis in reversed(range(4)):
        function = torch.vmap(function, tuple(0 if each == axis else None for each in range(4)))
    with torch._C._EnableTorchFunction(), TransformGetItemToIndex():
        return _unexpanded(function(*(torch.arange(size, device=device) for size in sizes)))


def _plain(tensor: Tensor) -> Tensor:
    while _functorch.is_gradtrackingtensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    if _functorch.is_functorch_wrapped_tensor(tensor):
        raise NotImplementedError("the tensors are under torch.vmap")
    if tensor.is_nested or tensor.is_meta or not tensor.numel():
        raise NotImplementedError("the tensors are nested, or hold no values")
    if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
        raise NotImplementedError(f"the tensors are of the type {type(tensor).__name__}")
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise NotImplementedError("a CUDA graph was being recorded")
    return tensor.detach()


def _four_axes(tensor: Tensor, batch: Sequence[int] | None) -> Tensor:
    """On the CPU, with the axes before the heads as one."""
    tensor = tensor.cpu()[(None,) * (4 - tensor.dim())]
    if batch:
        tensor = tensor.expand(*batch, *tensor.shape[-3:])
    return tensor.flatten(0, -4)


def _unexpanded(mask: Tensor) -> Tensor:
    return mask[tuple(slice(None if stride else 1) for stride in mask.stride())]


def _everywhere(queries: int, keys: int) -> Tensor:
    return torch.ones(1, 1, queries, keys, dtype=torch.bool)
