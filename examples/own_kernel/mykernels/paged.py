"""Decoding from a paged KV cache. `prepare` builds the cache, and only `decode` is timed."""

from collections.abc import Callable

import torch
from torch import Tensor

from attnbench import Case


def decode(q: Tensor, k_pages: Tensor, v_pages: Tensor, page_table: Tensor) -> Tensor:
    """Pages are (page, slot, kv_heads, head_dim); `page_table` lists each sequence's pages."""
    k, v = (pages[page_table].flatten(1, 2).float() for pages in (k_pages, v_pages))
    grouped = q.float().unflatten(2, (k.shape[2], -1))
    scores = torch.einsum("bqhgd,bkhd->bqhgk", grouped, k) * q.shape[-1] ** -0.5
    return torch.einsum("bqhgk,bkhd->bqhgd", scores.softmax(-1), v).flatten(2, 3).to(q.dtype)


def prepare(
    case: Case, q: Tensor, k: Tensor, v: Tensor, *, page_size: int = 16
) -> Callable[[], Tensor]:
    if case.seq_len != 1 or case.window or case.kv_len % page_size:
        raise NotImplementedError("only one query against whole pages")
    # In random order, as they lie in a server that has been running for a while.
    order = torch.randperm(case.batch * case.kv_len // page_size, device=q.device)
    k_pages, v_pages = (x.reshape(-1, page_size, *x.shape[2:])[order] for x in (k, v))
    page_table = order.argsort().view(case.batch, -1)
    return lambda: decode(q, k_pages, v_pages, page_table)
