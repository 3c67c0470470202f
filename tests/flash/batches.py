"""Packed and paged batches for the tests. Every slot that no request uses holds NaN."""

from itertools import accumulate

import torch

from flash.exactness import DEVICE


def starts(lengths, first=0):
    return torch.tensor([*accumulate(lengths, initial=first)], dtype=torch.int32, device=DEVICE)


def random_batch(
    queries,
    keys,
    dim,
    *,
    value_dim=None,
    heads=2,
    kv_heads=None,
    page_size=None,
    dtype=torch.float16,
    seed=0,
):
    """q, k, v, the output's gradient, and the keywords that give the lengths."""
    generator = torch.Generator(DEVICE).manual_seed(seed)

    def draw(*shape):
        return torch.randn(shape, generator=generator, device=DEVICE).to(dtype)

    q, d_out = (draw(sum(queries), heads, size) for size in (dim, value_dim or dim))
    k, v = (draw(sum(keys), kv_heads or heads, size) for size in (dim, value_dim or dim))
    lengths = {
        "cu_seqlens_q": starts(queries),
        "max_seqlen_q": max(queries),
        "max_seqlen_k": max(keys),
    }
    if page_size is None:
        return (q, k, v, d_out), lengths | {"cu_seqlens_k": starts(keys)}

    counts = [-(-length // page_size) for length in keys]
    order = torch.randperm(sum(counts) + 2, generator=generator, device=DEVICE).int()
    table = order.new_full((len(keys), max(counts) + 1), 2**30)  # far beyond the cache
    for row, pages in zip(table, order[2:].split(counts), strict=True):
        row[: len(pages)] = pages

    def in_pages(packed):
        cache = packed.new_full((len(order), page_size, *packed.shape[1:]), torch.nan)
        for row, own in zip(table, packed.split(list(keys)), strict=True):
            slots = torch.arange(len(own), device=DEVICE)
            cache[row[slots // page_size], slots % page_size] = own
        return cache

    lengths |= {"page_table": table, "kv_lens": table.new_tensor(keys)}
    return (q, in_pages(k), in_pages(v), d_out), lengths


def drawn_mask(*shape, seed=0):
    """With empty, full and partial blocks, and rows that see nothing."""
    dice = {"generator": torch.Generator(DEVICE).manual_seed(seed), "device": DEVICE}
    blocks = (*shape[:2], *(-(-size // 128) for size in shape[2:]))
    kinds = torch.randperm(torch.Size(blocks).numel(), **dice).view(blocks) % 3
    kinds = kinds.repeat_interleave(128, 2).repeat_interleave(128, 3)
    seen = torch.rand(shape, **dice) < kinds[..., : shape[2], : shape[3]] / 2
    seen[:, :, 5:7] = False
    return seen


def drawn_bias(*shape, dtype=torch.float16):
    generator = torch.Generator(DEVICE).manual_seed(1)
    return (2 * torch.randn(shape, generator=generator, device=DEVICE)).to(dtype)
