"""FlashMLA's kernels for a latent cache, dense and sparse: the `flash_mla` module."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import Call, Implementation, Library
from attnbench.operators.needs import need_gpu, need_half_precision
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.peers.sparse import rows_in_pool

if TYPE_CHECKING:
    from torch import Tensor

PAGE_SIZE = 64
SPARSE_HEADS, SLOT_MULTIPLE = (64, 128), 128
SCALED_TOGETHER = 128  # columns of its FP8 cache

ENTRIES = {
    "flashmla": Implementation(
        prepare=f"{__name__}:prepare",
        layout="bshd",
        supports=(
            *("scale", "head_dim_v", "latent", "requests", "page_size"),
            *("top_k", "sinks", "kv_dtype"),
        ),
        library=Library("flash_mla", ("flash-mla", "sgl-flash-mla")),
        reads_unused_slots=True,
    )
}


def prepare(case: Case, q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Call:
    need_gpu(q, 9, 9)
    need_half_precision(case)
    if case.pass_ != "forward":
        raise NotImplementedError("it has no backward pass")
    if not case.feature("top_k"):
        return _dense(case, q, k, given)
    if case.dtype != "bf16" or case.heads not in SPARSE_HEADS:
        raise NotImplementedError("top_k: it needs bf16, and 64 or 128 heads")
    return _sparse_on_fp8(case, q, k, given) if "k_scale" in given else _sparse(case, q, k, given)


def _sparse(case: Case, q: Tensor, k: Tensor, given: dict[str, Any]) -> Call:
    from flash_mla import flash_mla_sparse_fwd as attend

    shape = case.head_dim in (512, 576), case.value_dim, case.kv_heads
    if not case.feature("latent") or shape != (True, 512, 1):
        raise NotImplementedError("it needs a latent cache of 512 or 576 columns, with 512 as V")
    rows = _padded_rows(case, given)
    lengths = (rows >= 0).sum(1).int()
    call = partial(
        attend,
        *(q.flatten(0, -3), k.flatten(0, -3), rows[:, None], case.softmax_scale),
        attn_sink=given.get("sinks"),
        topk_length=lengths if lengths.min() < case.feature("top_k") else None,
        **_known_to(attend, use_legacy=True, return_log2_lse=False),
    )
    return lambda: call()[0].view(*q.shape[:-1], -1)


def _sparse_on_fp8(case: Case, q: Tensor, k: Tensor, given: dict[str, Any]) -> Call:
    """A key's bytes are its latent in FP8, that part's scales in fp32, and the rest in bf16."""
    import torch

    _need_decoding(case, q)
    scale, latent = given["k_scale"], k[..., : case.value_dim]
    scales = scale.repeat(*k.shape[:-1], case.value_dim // SCALED_TOGETHER)
    rest = (k[..., case.value_dim :].float() * scale).bfloat16()
    cache = torch.cat([part.view(torch.uint8) for part in (latent, scales, rest)], -1)
    indices = _padded_rows(case, given).unflatten(0, (case.batch, -1))
    options = {"indices": indices, "attn_sink": given.get("sinks"), "is_fp8_kvcache": True}
    return _plan_decoding(case, q, cache, given, options)


def _dense(case: Case, q: Tensor, k: Tensor, given: dict[str, Any]) -> Call:
    if case.window or case.feature("sinks") or "k_scale" in given:
        raise NotImplementedError("without top_k it has no window, sinks or FP8")
    _need_decoding(case, q)
    return _plan_decoding(case, q, k, given, {"causal": case.causal})


def _need_decoding(case: Case, q: Tensor) -> None:
    if not case.has_deepseeks_cache:
        raise NotImplementedError("it needs a latent cache of 576 columns, with 512 as V")
    if case.feature("page_size") != PAGE_SIZE:
        raise NotImplementedError(f"it needs pages of {PAGE_SIZE}")
    if len(q) != case.batch * case.seq_len:
        raise NotImplementedError("requests: each needs as many queries as the others")


def _plan_decoding(
    case: Case, q: Tensor, cache: Tensor, given: dict[str, Any], options: dict[str, Any]
) -> Call:
    from flash_mla import flash_mla_with_kvcache as decode
    from flash_mla import get_mla_metadata

    call = partial(
        decode,
        *(q.unflatten(0, (case.batch, -1)), cache, given["page_table"], given["kv_lens"]),
        *(case.value_dim, get_mla_metadata()[0]),
        softmax_scale=case.softmax_scale,
        **options,
        **_known_to(decode, use_legacy=True),
    )
    call()  # which makes the schedule
    return lambda: call()[0].flatten(0, 1)


def _padded_rows(case: Case, given: dict[str, Any]) -> Tensor:
    from torch.nn.functional import pad

    return pad(rows_in_pool(case, given), (0, -case.feature("top_k") % SLOT_MULTIPLE), value=-1)


def _known_to(function: Callable[..., Any], **options: bool) -> dict[str, bool]:
    """SGLang's build keeps Hopper's kernels apart from the newer ones, and has more options."""
    return {name: on for name, on in options.items() if name in signature(function).parameters}
