"""Says a mask with `causal`, `window` and lengths as far as they go: more kernels then run it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Unpadded(NamedTuple):
    band: dict[str, Any]
    queries: list[slice]  # of each request
    keys: list[slice]


def find_band(seen: Tensor, queries: int, keys: int) -> tuple[dict[str, Any], Tensor | None]:
    """And the rest of the mask. Where that only hides keys, as padding does, it has one row."""
    if seen.all():
        return {}, None
    if seen.shape[2:] != (queries, keys):
        return {}, seen
    band = _narrowest_band(seen[0, 0])
    if (seen == _in_band(band, queries, keys)).all():
        return band, None
    causal, shown = _in_band({"causal": True}, queries, keys), seen.any(2, keepdim=True)
    if (seen & ~causal).any():
        return {}, shown if (seen == shown).all() else seen
    rest = shown if (seen == causal & shown).all() else seen
    return {"causal": True} if queries > 1 else {}, rest


def find_padding(seen: Tensor, batch: int, queries: int, keys: int) -> Unpadded | None:
    """If each request has one stretch of keys, on which one band says all of the mask.

    Where the queries are some of the keys, those of the padding go too.
    """
    if seen.shape[1] > 1 and not (seen == seen[:, :1]).all():
        return None
    masks = seen[:, 0].expand(batch, -1, keys)
    shown = [each.any(0).nonzero().flatten().tolist() for each in masks]
    if not all(shown):
        return None
    own_keys = [slice(each[0], each[-1] + 1) for each in shown]
    if (seen == seen[:, :, :1]).all():  # so no mask of every pair is needed
        has_gaps = any(len(each) <= each[-1] - each[0] for each in shown)
        own_queries = own_keys if queries == keys else [slice(0, queries)] * batch
        return None if has_gaps else Unpadded({}, own_queries, own_keys)
    end = max(each.stop for each in own_keys)  # a static cache has unused keys after it
    shift = 0 if queries == keys else end - queries
    own_queries = [slice(max(each.start - shift, 0), each.stop - shift) for each in own_keys]
    if shift < 0 or any(each.stop <= each.start for each in own_queries):
        return None
    cropped = [mask[q, k] for mask, q, k in zip(masks, own_queries, own_keys, strict=True)]
    band = _narrowest_band(max(cropped, key=lambda each: each.shape[::-1]))
    if not all((each == _in_band(band, *each.shape)).all() for each in cropped):
        return None
    return Unpadded(band, own_queries, own_keys)


def _narrowest_band(seen: Tensor) -> dict[str, Any]:
    """The only one that a mask of (queries, keys) can be."""
    if seen.all():
        return {}
    queries, keys = seen.shape
    window = max(int(seen[-1].sum()), 1)
    causal = {} if seen.triu(keys - queries + 1).any() else {"causal": True}
    return causal | ({"window": window} if window < keys else {})


def _in_band(band: dict[str, Any], queries: int, keys: int) -> Tensor:
    seen, shift = torch.ones(queries, keys, dtype=torch.bool), keys - queries
    if window := band.get("window"):
        seen = seen.triu_(shift - window + 1).tril_(shift + window - 1)
    return seen.tril_(shift) if band.get("causal") else seen
