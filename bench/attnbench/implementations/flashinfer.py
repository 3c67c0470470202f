"""FlashInfer: the wrapper that its makers give for each kind of batch, planned beforehand."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from attnbench.implementations.entry import Call, Implementation, Library, name_backend
from attnbench.implementations.needs import need_gpu, need_half_precision
from attnbench.workload.case import Case
from attnbench.workload.lengths import each_request

if TYPE_CHECKING:
    from torch import Tensor

WORKSPACE_BYTES = 384 * 2**20
HEAD_SIZES = ((64, 64), (128, 128), (256, 256), (192, 128))
LATENT_SIZES = (576, 512)
SINKS_HEAD_SIZE = 64  # its module for sinks is cached under one name for every size

ENTRIES = {
    "flashinfer": Implementation(
        prepare=f"{__name__}:prepare",
        layout="bshd",
        supports=(
            *("scale", "softcap", "sinks", "head_dim_v", "latent"),
            *("requests", "page_size", "kv_dtype"),
        ),
        library=Library("flashinfer", ("flashinfer-python",)),
        compiles=True,
    )
}


class Pages(NamedTuple):
    """A paged cache, with its table in compressed rows."""

    k: Tensor
    v: Tensor
    starts: Tensor
    indices: Tensor
    lengths: Tensor

    @property
    def size(self) -> int:
        return self.k.shape[1]

    @property
    def table(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.starts, self.indices, (self.lengths - 1) % self.size + 1


def prepare(case: Case, q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Call:
    need_gpu(q, 8)
    need_half_precision(case)
    if case.pass_ != "forward":
        raise NotImplementedError("FlashInfer has no backward pass")
    shape, packed = (*q.shape[:-1], case.value_dim), q.flatten(0, -3)
    sizes = case.head_dim, case.value_dim
    if case.feature("latent"):
        name, plan = "mla", _plan_latent
    elif sizes not in HEAD_SIZES:
        raise NotImplementedError(f"FlashInfer has no kernel for head sizes {sizes}")
    elif "sinks" in given:
        name, plan = "sinks", _plan_sinks
    elif case.seq_len == 1 and case.head_dim == case.value_dim and case.dtype != "fp8":
        name, plan = "decode", _plan_decode
    elif "page_table" in given or case.feature("kv_dtype"):
        name, plan = "paged prefill", _plan_paged_prefill
    else:
        name, plan = "ragged prefill", _plan_ragged_prefill
    run = plan(case, packed, k, v, given)
    return name_backend(lambda: run().view(shape), name)


def _plan_decode(case: Case, q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any]) -> Call:
    from flashinfer import BatchDecodeWithPagedKVCacheWrapper

    pages = _as_pages(case, k, v, given)
    wrapper = BatchDecodeWithPagedKVCacheWrapper(_workspace(), use_tensor_cores=True)
    wrapper.plan(*pages.table, *_heads(case), pages.size, **_options(case, q, k))
    return partial(wrapper.run, q, pages[:2], **_cache_scales(given))


def _plan_paged_prefill(case: Case, q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any]) -> Call:
    from flashinfer import BatchPrefillWithPagedKVCacheWrapper

    wrapper = BatchPrefillWithPagedKVCacheWrapper(_workspace())
    run = _plan_on_pages(wrapper, case, q, _as_pages(case, k, v, given))
    if case.dtype == "fp8":
        return partial(run, *_scales_by_head(case, given))
    return partial(run, **_cache_scales(given))


def _plan_sinks(case: Case, q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any]) -> Call:
    from flashinfer import BatchAttentionWithAttentionSinkWrapper

    if case.head_dim != SINKS_HEAD_SIZE or given.keys() & {"softcap", "k_scale"}:
        raise NotImplementedError("sinks: FlashInfer runs them at d=64, with no softcap or FP8")
    wrapper = BatchAttentionWithAttentionSinkWrapper(
        _workspace(),
        # Its Hopper kernels are for prefill: they neither split the keys nor pack a group's heads.
        backend="fa2" if case.seq_len == 1 else "auto",
        q_data_type=q.dtype,
        kv_data_type=k.dtype,
        head_dim_qk=case.head_dim,
        head_dim_vo=case.value_dim,
        window_left=_window_left(case),
    )
    run = _plan_on_pages(wrapper, case, q, _as_pages(case, k, v, given))
    return partial(run, given["sinks"], case.softmax_scale)


def _plan_on_pages(wrapper: Any, case: Case, q: Tensor, pages: Pages) -> Callable[..., Tensor]:
    wrapper.plan(
        _starts(each_request(case.runs)[0]),
        *pages.table,
        *_heads(case),
        pages.size,
        head_dim_vo=case.value_dim,
        causal=case.causal,
        **_options(case, q, pages.k),
    )
    return partial(wrapper.run, q, pages[:2])


def _plan_ragged_prefill(
    case: Case, q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any]
) -> Call:
    from flashinfer import BatchPrefillWithRaggedKVCacheWrapper

    wrapper = BatchPrefillWithRaggedKVCacheWrapper(_workspace())
    wrapper.plan(
        *map(_starts, each_request(case.runs)),
        *_heads(case),
        head_dim_vo=case.value_dim,
        causal=case.causal,
        **_options(case, q, k),
    )
    scales = _scales_by_head(case, given) if case.dtype == "fp8" else ()
    return partial(wrapper.run, q, k.flatten(0, -3), v.flatten(0, -3), *scales)


def _plan_latent(case: Case, q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any]) -> Call:
    from flashinfer.mla import BatchMLAPagedAttentionWrapper

    is_plain = not (case.window or given.keys() & {"softcap", "sinks", "k_scale"})
    if (case.head_dim, case.value_dim, case.kv_heads) != (*LATENT_SIZES, 1) or not is_plain:
        raise NotImplementedError("latent: FlashInfer has DeepSeek's form alone")
    pages, widths = _as_pages(case, k, v, given), (case.value_dim, case.head_dim - case.value_dim)
    wrapper = BatchMLAPagedAttentionWrapper(_workspace())
    wrapper.plan(
        *(_starts(each_request(case.runs)[0]), pages.starts, pages.indices, pages.lengths),
        *(case.heads, *widths, pages.size, case.causal, case.softmax_scale, q.dtype, k.dtype),
    )
    q_parts = (part.contiguous() for part in q.split(widths, -1))
    return partial(wrapper.run, *q_parts, *pages.k.squeeze(2).split(widths, -1))


def _as_pages(case: Case, k: Tensor, v: Tensor, given: dict[str, Any]) -> Pages:
    """With no copy: a dense request is one page, and a packed key is one."""
    import torch

    _, keys = each_request(case.runs)
    if k.dim() == 3:
        k, v = k.unsqueeze(1), v.unsqueeze(1)
    counts = [-(-length // k.shape[1]) for length in keys]
    indices = torch.arange(sum(counts), dtype=torch.int32, device=k.device)
    if (table := given.get("page_table")) is not None:
        indices = torch.cat([row[:count] for row, count in zip(table, counts, strict=True)])
    return Pages(k, v, _starts(counts), indices, indices.new_tensor(keys))


def _options(case: Case, q: Tensor, k: Tensor) -> dict[str, Any]:
    import torch

    if case.dtype == "fp8":
        need_gpu(q, 9, 9)
        if case.feature("softcap"):
            raise NotImplementedError("softcap: FlashInfer's FP8 kernels have none")
    return {
        "sm_scale": case.softmax_scale,
        "window_left": _window_left(case),
        "logits_soft_cap": case.feature("softcap"),
        "q_data_type": q.dtype,
        "kv_data_type": k.dtype,
        "o_data_type": torch.bfloat16 if case.dtype == "fp8" else q.dtype,
    }


def _heads(case: Case) -> tuple[int, int, int]:
    return case.heads, case.kv_heads, case.head_dim


def _window_left(case: Case) -> int:
    return case.window - 1 if case.window else -1


def _cache_scales(given: dict[str, Any]) -> dict[str, float]:
    return {name: float(given[name]) for name in given.keys() & {"k_scale", "v_scale"}}


def _scales_by_head(case: Case, given: dict[str, Any]) -> list[Tensor]:
    counts = {"q_scale": case.heads, "k_scale": case.kv_heads, "v_scale": case.kv_heads}
    return [given[name].expand(count).contiguous() for name, count in counts.items()]


def _starts(lengths: list[int]) -> Tensor:
    import torch

    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device="cuda")


@cache
def _workspace() -> Tensor:
    """One for all calls, as a server has."""
    import torch

    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
