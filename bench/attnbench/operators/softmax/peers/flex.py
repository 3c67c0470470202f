"""torch's FlexAttention, compiled, with its block mask built beforehand."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from attnbench.core.implementation import Call, Implementation
from attnbench.operators.softmax.case import Case

if TYPE_CHECKING:
    from torch import Tensor

BLOCK = 128  # flex's own size for a block of its mask
SMALLEST_BLOCK = 16
LARGEST_EAGER_MASK = 2**29  # takes some 6 GB. Compiled, it takes none, but can take minutes

ENTRIES = {
    "flex": Implementation(
        prepare=f"{__name__}:prepare",
        supports=(
            *("scale", "softcap", "sinks", "head_dim_v", "latent"),
            *("requests", "page_size", "mask", "score"),
        ),
        compiles=True,
        reads_unused_slots=True,
    )
}


class Place(NamedTuple):
    """Where a score of flex's tensors lies in the case."""

    request: Tensor
    row: Tensor
    key: Tensor
    position: Tensor  # of the query, among the keys
    is_own: Tensor | None  # whether the key is one of this request's; None if all are


Locate = Callable[["Tensor", "Tensor", "Tensor"], Place]


def prepare(
    case: Case,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    compiled: bool = True,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    mask_mod: Callable[..., Tensor] | None = None,
    score_mod: Callable[..., Tensor] | None = None,
    **packing: Any,
) -> Call:
    import torch
    from torch.nn.attention import flex_attention as flex

    if case.device == "cpu" and compiled:
        raise NotImplementedError("flex is measured on a GPU only")
    build: Any = partial(torch.compile, dynamic=False) if compiled else lambda function: function
    # Requests with equally many queries stay a batch, so that no block holds two of them.
    batch = case.batch if len({run.queries for run in case.runs}) == 1 else 1
    locate = _locate_packed(case, k, batch, packing) if packing else _locate_dense(case)
    if packing:
        q = q.unflatten(0, (batch, -1)).transpose(1, 2)
        k, v = (each.flatten(0, -3).unsqueeze(0).transpose(1, 2) for each in (k, v))
    options: dict[str, Any] = {"scale": scale, "enable_gqa": case.kv_heads != case.heads}
    if softcap or score_mod:
        options["score_mod"] = _score_function(locate, softcap, score_mod)
    if case.causal or case.window or mask_mod or packing:
        page = case.feature("page_size")
        keys = page if page in (SMALLEST_BLOCK, 32, 64) else BLOCK
        options["kernel_options"] = {"BLOCK_N": keys} if keys != BLOCK else {}
        # For few queries flex puts a group's heads in one tile, and fails if that outgrows a block.
        if q.shape[2] < BLOCK < q.shape[2] * case.heads // case.kv_heads:
            options["kernel_options"]["BACKEND"] = "TRITON"
        sees = _mask_function(case, locate, mask_mod)
        sizes = _mask_sizes(sees, q)
        entries = math.prod(filter(None, sizes)) * q.shape[2] * k.shape[2]
        create: Any = flex.create_block_mask
        options["block_mask"] = (build(create) if entries > LARGEST_EAGER_MASK else create)(
            sees, *sizes, q.shape[2], k.shape[2], q.device, BLOCK_SIZE=(BLOCK, keys)
        )
    attend = build(flex.flex_attention if sinks is None else partial(_with_sinks, sinks))
    if not packing:
        return partial(attend, q, k, v, **options)
    return lambda: attend(q, k, v, **options).transpose(1, 2).flatten(0, 1)


def _with_sinks(sinks: Tensor, *tensors: Tensor, **options: Any) -> Tensor:
    from torch.nn.attention.flex_attention import AuxRequest, flex_attention

    out, auxiliary = flex_attention(*tensors, **options, return_aux=AuxRequest(lse=True))  # type: ignore[call-overload]
    return (out * (auxiliary.lse - sinks[:, None]).sigmoid()[..., None]).to(out.dtype)  # type: ignore[no-any-return]


def _locate_dense(case: Case) -> Locate:
    shift = case.kv_len - case.seq_len
    return lambda batch, row, key: Place(batch, row, key, row + shift, None)


def _locate_packed(case: Case, k: Tensor, batch: int, packing: dict[str, Any]) -> Locate:
    """All keys are one long sequence, of which each query sees its own request's."""
    import torch

    def owners_and_offsets(starts: Tensor) -> tuple[Tensor, Tensor]:
        owners = torch.repeat_interleave(starts.diff())
        return owners.int(), (torch.arange(len(owners), device=k.device) - starts[owners]).int()

    requests, rows = owners_and_offsets(packing["cu_seqlens_q"])
    if "page_table" in packing:
        lengths, table, size = packing["kv_lens"], packing["page_table"], k.shape[1]
        positions = torch.arange(table.shape[1] * size, dtype=torch.int32, device=k.device)
        used = positions < lengths[:, None]
        slots = (table.repeat_interleave(size, 1) * size + positions % size)[used]
        owners = lengths.new_full((k.shape[0] * size,), -1)
        owners[slots] = used.nonzero()[:, 0].int()
        keys = torch.zeros_like(owners)
        keys[slots] = positions.expand_as(used)[used]
        if len(slots.unique()) < len(slots):
            raise NotImplementedError("page_size: flex is given no pages that requests share")
    else:
        lengths = packing["cu_seqlens_k"].diff()
        owners, keys = owners_and_offsets(packing["cu_seqlens_k"])
    places = rows + (lengths - packing["cu_seqlens_q"].diff())[requests]
    requests, rows, places = (each.view(batch, -1) for each in (requests, rows, places))

    def locate(batch: Tensor, row: Tensor, key: Tensor) -> Place:
        request = requests[batch, row]
        return Place(
            request, rows[batch, row], keys[key], places[batch, row], owners[key] == request
        )

    return locate


def _mask_function(
    case: Case, locate: Locate, mask_mod: Callable[..., Tensor] | None
) -> Callable[..., Tensor]:
    before, after = case.reach

    def sees(batch: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        place = locate(batch, row, key)
        conditions = [] if place.is_own is None else [place.is_own]
        if after is not None:
            conditions.append(place.key <= place.position + after)
        if before is not None:
            conditions.append(place.key >= place.position - before)
        if mask_mod:
            conditions.append(mask_mod(place.request, head, place.row, place.key))
        seen = conditions[0]
        for condition in conditions[1:]:
            seen = seen & condition
        return seen

    return sees


def _mask_sizes(sees: Callable[..., Tensor], q: Tensor) -> list[int | None]:
    """The batch and the heads, or None for one that the mask does not depend on."""
    import torch

    batch, head = (torch.arange(size, device=q.device) for size in q.shape[:2])
    first = batch.new_zeros((1, 1))
    varied = sees(batch[:, None], head[None, :], first, first).shape
    return [size if size > 1 else None for size in (1, 1, *varied)[-2:]]


def _score_function(
    locate: Locate, softcap: float | None, score_mod: Callable[..., Tensor] | None
) -> Callable[..., Tensor]:
    def change(score: Tensor, batch: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        if softcap:
            score = softcap * (score / softcap).tanh()
        if score_mod:
            place = locate(batch, row, key)
            score = score_mod(score, place.request, head, place.row, place.key)
        return score

    return change
