"""torch's `scaled_dot_product_attention`, with its own choice of back end or with one pinned.

A packed batch goes to torch's `varlen_attn`, which has no back ends to pin. If its requests are
alike, or that cannot run it, each run of equal requests is a dense batch. With `top_k`, each
query's keys are gathered first, and that is timed too.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any

from attnbench.core.implementation import Call, Implementation, name_backend, until_unloaded
from attnbench.core.lengths import Place, Run, places_of_runs
from attnbench.operators.needs import need_gpu, need_half_precision
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.features.score import BIAS, BIASES
from attnbench.operators.softmax.peers.sparse import rows_in_pool

if TYPE_CHECKING:
    from torch import Tensor

BACKENDS = {
    "cudnn": "CUDNN_ATTENTION",
    "flash": "FLASH_ATTENTION",
    "efficient": "EFFICIENT_ATTENTION",
    "math": "MATH",
}
MASK_ALIGNMENT = 16  # of its rows, or torch copies the mask in every call
VARLEN_PAGE_MULTIPLE = 256
GATHERED_AT_ONCE = 2**28  # values
FEATURES = ("scale", "head_dim_v", "latent", "mask", "score")

ENTRIES = {
    f"sdpa-{backend}" if backend else "sdpa": Implementation(
        prepare=f"{__name__}:prepare",
        kwargs={"backend": backend},
        supports=FEATURES if backend else (*FEATURES, "requests", "page_size", "top_k"),
        reads_unused_slots=True,
    )
    for backend in (None, *BACKENDS)
}


def prepare(
    case: Case,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    backend: str | None,
    scale: float | None = None,
    mask_mod: Callable[..., Tensor] | None = None,
    score_mod: Callable[..., Tensor] | None = None,
    **packing: Any,
) -> Call:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    if case.feature("top_k"):
        return name_backend(_prepare_gather(case, q, k, v, packing), "gather")
    if packing:
        is_paged = "page_table" in packing
        if is_paged or len(case.runs) > 1 or case.window:
            try:
                return name_backend(_prepare_varlen(case, q, k, v, scale, packing), "varlen")
            except NotImplementedError:
                if is_paged:
                    raise
        return _prepare_runs(case, (q, k, v), scale, mask_mod, score_mod)
    if score_mod and case.feature("score") not in BIASES:
        raise NotImplementedError("score: SDPA can add a bias, but not change the scores")
    if backend:
        until_unloaded.enter_context(sdpa_kernel(getattr(SDPBackend, BACKENDS[backend])))
    if case.window and not (mask_mod or score_mod):
        case, k, v = _cut_to_window(case, case.window, k, v)
    options: dict[str, Any] = {"scale": scale, "enable_gqa": case.kv_heads != case.heads}
    chosen, dense_mask = None, bool(mask_mod or score_mod or case.window)
    if case.causal and case.seq_len > 1 and not dense_mask:
        if case.seq_len == case.kv_len:  # or `is_causal` would align top-left
            options["is_causal"] = True
        elif chosen := _lower_right_backend(case, q, k, v):
            from torch.nn.attention.bias import causal_lower_right

            options["attn_mask"] = causal_lower_right(case.seq_len, case.kv_len)
        else:
            dense_mask = True
    if dense_mask:
        options["attn_mask"] = _additive_mask(case, q, mask_mod, score_mod)
    call: Call = partial(scaled_dot_product_attention, q, k, v, **options)
    chosen = chosen or _chosen_backend(q, k, v, options)
    if chosen == "math" and options["enable_gqa"] and not backend:
        chosen, call = _without_groups(q, k, v, options) or (chosen, call)
    # Any kernel must read a bias whole, if no pair is hidden.
    dense_mask &= case.feature("score") != BIAS or bool(mask_mod or case.window or case.causal)
    return name_backend(call, chosen, dense_mask=dense_mask)


def _without_groups(
    q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]
) -> tuple[str, Call] | None:
    """The one fused back end for wide heads has no groups. Models then call it this way."""
    from torch.nn.functional import scaled_dot_product_attention

    options, group = options | {"enable_gqa": False}, q.shape[1] // k.shape[1]

    def arguments() -> tuple[Tensor, Tensor, Tensor]:
        if q.shape[2] == 1 and "attn_mask" not in options:  # a group's heads become rows
            return q.squeeze(2).unflatten(1, (-1, group)), k, v
        return q, k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)

    def attend() -> Tensor:
        return scaled_dot_product_attention(*arguments(), **options).reshape(*q.shape[:3], -1)

    chosen = _chosen_backend(*arguments(), options)
    return None if chosen == "math" else (chosen, attend)


def _prepare_runs(
    case: Case,
    packed: tuple[Tensor, Tensor, Tensor],
    scale: float | None,
    mask_mod: Callable[..., Tensor] | None,
    score_mod: Callable[..., Tensor] | None,
) -> Call:
    import torch

    def of_run(run: Run, place: Place) -> Any:
        sides = [(place.query, run.queries), *[(place.key, run.keys)] * 2]
        q, k, v = (
            each[first : first + run.requests * length].unflatten(0, (-1, length)).transpose(1, 2)
            for each, (first, length) in zip(packed, sides, strict=True)
        )
        features = tuple(each for each in case.features if each[0] != "requests")
        sizes = {"batch": run.requests, "seq_len": run.queries, "kv_len": run.keys}
        return prepare(
            replace(case, features=features, **sizes),  # type: ignore[arg-type]
            *(q, k, v),
            backend=None,
            scale=scale,
            mask_mod=mask_mod and (lambda at, *rest: mask_mod(at + place.request, *rest)),
            score_mod=score_mod and (lambda x, at, *rest: score_mod(x, at + place.request, *rest)),
        )

    calls = [of_run(*each) for each in places_of_runs(case.runs)]

    def attend() -> Tensor:
        outs = [call().transpose(1, 2).flatten(0, 1) for call in calls]
        return torch.cat(outs) if outs[1:] else outs[0]

    backends = ", ".join(dict.fromkeys(call.attnbench_backend for call in calls))
    return name_backend(attend, backends, dense_mask=any(c.attnbench_dense_mask for c in calls))


def _prepare_varlen(
    case: Case, q: Tensor, k: Tensor, v: Tensor, scale: float | None, packing: dict[str, Any]
) -> Call:
    from torch.nn.attention.varlen import varlen_attn

    need_gpu(q, 8)
    need_half_precision(case)
    if case.feature("mask") or case.feature("score"):
        raise NotImplementedError("torch's varlen_attn has no mask or score of your own")
    if case.head_dim != case.value_dim or case.head_dim > 256 or case.head_dim % 8:
        raise NotImplementedError("torch's varlen_attn needs one head size: 8, 16, ... up to 256")
    known = signature(varlen_attn).parameters  # they grow with each release
    window = tuple(-1 if side is None else side for side in case.reach)
    options: dict[str, Any] = {"scale": scale, "window_size": window}
    if "enable_gqa" in known:
        options["enable_gqa"] = case.kv_heads != case.heads
    if "page_table" in packing:
        if "block_table" not in known:
            raise NotImplementedError("page_size: this torch's varlen_attn has no pages")
        if k.shape[1] % VARLEN_PAGE_MULTIPLE:
            raise NotImplementedError(f"page_size: it needs a multiple of {VARLEN_PAGE_MULTIPLE}")
        options |= {"block_table": packing["page_table"], "seqused_k": packing["kv_lens"]}
    starts = packing["cu_seqlens_q"], packing.get("cu_seqlens_k")
    return partial(varlen_attn, q, k, v, *starts, case.seq_len, case.kv_len, **options)


def _prepare_gather(case: Case, q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any]) -> Call:
    """Each query becomes a request of its own, whose rows are a group's heads."""
    import torch
    from torch.nn.functional import scaled_dot_product_attention

    if case.feature("score"):
        raise NotImplementedError("score: SDPA cannot join it with top_k")
    if is_dense := q.dim() == 4:
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    rows = rows_in_pool(case, given)
    unused = q.new_zeros(rows.shape).masked_fill_(rows < 0, -torch.inf)[:, None, None]
    step = max(GATHERED_AT_ONCE // (rows.shape[1] * case.kv_heads * case.head_dim), 1)
    # A key's gradient is a sum over queries, which the gather would take in half precision.
    pool_dtype = torch.float32 if k.requires_grad else k.dtype

    def attend() -> Tensor:
        queries = q.flatten(0, -3).unflatten(1, (case.kv_heads, -1))
        pools = [
            each.flatten(0, -3).to(pool_dtype)
            for each in (k, v)[: 2 - bool(case.feature("latent"))]
        ]
        outs = []
        for own, chosen, bias in zip(
            *(x.split(step) for x in (queries, rows, unused)), strict=True
        ):
            keys, *rest = (pool[chosen].to(q.dtype).transpose(1, 2) for pool in pools)
            values = rest[0] if rest else keys[..., : case.value_dim]
            outs.append(
                scaled_dot_product_attention(own, keys, values, bias, scale=case.softmax_scale)
            )
        out = (torch.cat(outs) if outs[1:] else outs[0]).reshape(*q.shape[:-1], -1)
        return out.transpose(1, 2) if is_dense else out

    return attend


def _cut_to_window(case: Case, window: int, k: Tensor, v: Tensor) -> tuple[Case, Tensor, Tensor]:
    """Without the keys that no query sees, and without a window that then hides nothing."""
    keys = min(case.kv_len, case.seq_len + window - 1)
    if keys < case.kv_len:
        k, v = k[:, :, -keys:], v[:, :, -keys:]
    hides_some = window < (keys if case.causal else max(keys, case.seq_len))
    return replace(case, kv_len=keys, window=window if hides_some else None), k, v


def _lower_right_backend(case: Case, q: Tensor, k: Tensor, v: Tensor) -> str | None:
    """For any other back end, `causal_lower_right` would build a dense mask in every call."""
    from torch.backends import cuda

    if case.device != "cuda" or case.seq_len > case.kv_len:
        return None
    call = cuda.SDPAParams(q, k, v, None, 0.0, False, case.kv_heads != case.heads)
    if cuda.can_use_flash_attention(call):
        return "flash"
    return "efficient" if cuda.can_use_efficient_attention(call) else None


def _additive_mask(
    case: Case,
    q: Tensor,
    mask_mod: Callable[..., Tensor] | None,
    score_mod: Callable[..., Tensor] | None,
) -> Tensor:
    """In q's dtype, since torch would convert a boolean one in every call."""
    import torch

    from attnbench.operators.softmax.reference import in_band
    from attnbench.operators.softmax.visibility import index_grid

    indices = index_grid(case, case.runs[0])
    bias = q.new_zeros((1, 1, case.seq_len if score_mod else 1, case.kv_len), requires_grad=False)
    if score_mod:
        bias = score_mod(bias.float(), *indices).to(q.dtype)
    band = in_band(case, indices[2] + case.kv_len - case.seq_len, indices[3])
    for seen in (band, mask_mod and mask_mod(*indices)):
        if seen is not None:
            bias = torch.where(seen, bias, -torch.inf)
    padding = -case.kv_len % MASK_ALIGNMENT
    return torch.nn.functional.pad(bias, (0, padding))[..., : case.kv_len] if padding else bias


def _chosen_backend(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> str:
    import torch
    from torch.nn.attention import SDPBackend

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            choice = SDPBackend(torch._fused_sdp_choice(q, k, v, **options)).name
        except RuntimeError as error:
            # torch explains itself in warnings, most of them about the back ends not pinned.
            notes = (str(warning.message).partition(" (Triggered")[0] for warning in caught)
            causes = [n for n in notes if not n.endswith(("because:", "runtime disabled."))]
            raise NotImplementedError(" ".join(causes) or str(error)) from None
    return next((name for name, known in BACKENDS.items() if known == choice), choice.lower())
