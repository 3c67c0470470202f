"""Runs a call by the plan made for the first call like it.

Calls are alike if they differ only in what changes from one step of a server to the next: the
addresses, the number of requests, and within limits the numbers of tokens and of keys.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnkernels.choice import choose_backward, choose_forward
from attnkernels.hardware import hardware_of
from attnkernels.launch import kinds_of, run_on
from attnkernels.operands import TMA_ALIGNMENT, suits_tma
from attnkernels.options import Options, check
from attnkernels.problem import (
    FP8,
    NO_EXTRAS,
    Extras,
    Gradients,
    Problem,
    Saved,
    power_of_two,
    rounded_up,
)
from attnkernels.replay import may_recur, places_of, record, recordings
from attnkernels.tiles import FEW_QUERIES, WIDE

MOST_PLANS = 4096
TALLEST_TILE = 192

Plan = Callable[..., None]
_plans: dict[Hashable, Plan] = {}


def new_output(q: Tensor, v: Tensor) -> Tensor:
    """Laid out like q."""
    if q.shape[-1] == v.shape[-1] and q.dtype is not FP8:
        return torch.empty_like(q)
    dtype = torch.bfloat16 if q.dtype == FP8 else q.dtype
    if q.dim() == 4 and q.stride(1) < q.stride(2):
        batch, heads, queries, _ = q.shape
        return q.new_empty(batch, queries, heads, v.shape[-1], dtype=dtype).transpose(1, 2)
    return q.new_empty(*q.shape[:-1], v.shape[-1], dtype=dtype)


def new_lse(q: Tensor) -> Tensor:
    shape = q.shape[:3] if q.dim() == 4 else (q.shape[1], q.shape[0])
    return q.new_empty(shape, dtype=torch.float32)


def forward(
    q: Tensor, k: Tensor, v: Tensor, options: Options, extras: Extras, with_lse: bool
) -> tuple[Tensor, Tensor | None]:
    try:
        out, lse, call = new_output(q, v), new_lse(q) if with_lse else None, None
        if may_recur(k):
            call = _call((q, k, v), (out, lse), options, extras)
            if (recording := recordings.get(call)) and recording.replay():
                return out, lse
        outputs = kinds_of(out.stride()), lse is None or kinds_of(lse.stride())
        key = (_key(q, k, v, options, extras), outputs)
        plan = _plans.get(key)
    except (TypeError, ValueError, AttributeError, IndexError):
        check(q, k, v, options, extras)  # names the bad argument
        raise
    plan = plan or _remember(key, _plan_forward(q, k, v, options, extras))
    if call is None:
        run_on(q.get_device(), plan, q, k, v, out, lse, extras)
    else:
        run = partial(run_on, q.get_device(), plan, q, k, v, out, lse, extras)
        record(call, q.get_device(), (q, k, v, out, lse, *extras), run)
    return out, lse


def backward(saved: Saved, options: Options, extras: Extras) -> tuple[Tensor | None, ...]:
    """The gradients of q, k, v, the sinks and the bias."""
    q, k, v, _, d_out, lse, _ = saved
    sinks = extras.sinks
    repeatable = options.deterministic or torch.are_deterministic_algorithms_enabled()
    by_row = None if sinks is None else torch.empty_like(lse)
    bias, d_bias = extras.bias, None
    if options.learns_bias and bias is not None:
        # With a place for each pair, the order of the additions cannot matter.
        shape = (*q.shape[:3], k.shape[2]) if repeatable else bias.shape
        d_bias = lse.new_zeros(shape)
    d_qkv = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
    # Autograd often hands over a broadcast view, as from `out.sum()`.
    if not (d_out.is_contiguous() or suits_tma(d_out)):
        saved = saved._replace(d_out=d_out.contiguous())
    if not lse.is_contiguous():
        saved = saved._replace(lse=lse.contiguous())
    call = _call(saved, (*d_qkv, by_row, d_bias), options, extras), repeatable
    if not ((recording := recordings.get(call)) and recording.replay()):
        gradients = Gradients(*d_qkv, by_row, d_bias)
        plan = _backward_plan(saved, gradients, options, extras, repeatable)
        run = partial(run_on, q.get_device(), plan, saved, extras, gradients)
        record(call, q.get_device(), (*saved, *extras, *gradients), run)
    if sinks is not None and by_row is not None:
        by_row = by_row.sum((0, 2) if by_row.dim() == 3 else 1).to(sinks.dtype)
    if bias is not None and d_bias is not None:
        d_bias = d_bias.sum_to_size(bias.shape).to(bias.dtype)
    return *d_qkv, by_row, d_bias


def _call(
    inputs: Iterable[Tensor | None],
    outputs: Iterable[Tensor | None],
    options: Options,
    extras: Extras,
) -> Hashable:
    """All that the launches depend on. The outputs' layouts follow from the rest."""
    addresses = [None if each is None else each.data_ptr() for each in outputs]
    return options, places_of(inputs), extras is NO_EXTRAS or places_of(extras), *addresses


def _backward_plan(
    saved: Saved, gradients: Gradients, options: Options, extras: Extras, repeatable: bool
) -> Plan:
    q, k, v, *rest = saved
    others = [None if t is None else _layout(t) for t in rest]
    totals = rounded_up(q.shape[0]), rounded_up(k.shape[0]), *map(_layout, gradients[:3])
    if gradients.bias is not None:
        others.append((*_bias_shape(gradients.bias, k), *_layout(gradients.bias)))
    key = (_key(q, k, v, options, extras), repeatable, totals, *others)
    return _plans.get(key) or _remember(key, _plan_backward(saved, options, extras, repeatable))


def _key(q: Tensor, k: Tensor, v: Tensor, options: Options, extras: Extras) -> Hashable:
    """All that a plan depends on, and all that the checks do."""
    if extras.cu_seqlens_q is None:
        batch, heads, keys, dim = k.shape
        v_batch, v_heads, values, value_dim = v.shape
        same = (batch, heads, keys) == (v_batch, v_heads, values)
        sizes: tuple[Any, ...] = (options, q.shape, batch, heads, rounded_up(keys), dim)
    else:
        same, value_dim = v.shape[:-1] == k.shape[:-1], v.shape[-1]
        longest = _longest(options.max_seqlen_q), _longest(options.max_seqlen_k)
        batch = extras.cu_seqlens_q.shape[0] - 1
        counts = [None if t is None else (t.shape[0] - batch, t.numel() == 0) for t in extras[-4:]]
        tokens = (count := len(q)) and power_of_two(count)
        slots = min(len(k), 2)  # one alone may have any stride
        sizes = (options[:-2], longest, q.shape[1:], k.shape[1:], *counts, tokens, slots)
        if extras.page_table is not None:
            sizes += (k.stride(), v.stride())
    k_start, k_strides, v_start, v_strides = k.data_ptr(), k.stride(), v.data_ptr(), v.stride()
    latent = k_start == v_start and k_strides == v_strides
    key = (  # with the three layouts written out, as each call takes time
        sizes, same, value_dim, latent,
        q.dtype, q.get_device(), q.data_ptr() % TMA_ALIGNMENT, kinds_of(q.stride()),
        k.dtype, k.get_device(), k_start % TMA_ALIGNMENT, kinds_of(k_strides),
        v.dtype, v.get_device(), v_start % TMA_ALIGNMENT, kinds_of(v_strides),
    )  # fmt: skip
    if extras is NO_EXTRAS:
        return key
    small: list[Any] = [None if t is None else t.shape for t in extras[:4]]
    if extras.bias is not None:
        small.append(_bias_shape(extras.bias, k))
    if extras.alibi is not None:
        small.append((extras.alibi.shape, extras.alibi.dim() == 2 and batch))
    if extras.mask_by_query is not None:  # only which axes broadcast
        small.append(tuple([size > 1 for size in extras.mask_by_query.shape[:3]]))
        small.append(extras.mask_by_query.shape[4] > 2)
    return key, *small, *[None if t is None else _layout(t) for t in extras]


def _bias_shape(bias: Tensor, k: Tensor) -> tuple[Any, ...]:
    """Without the number of keys, which grows."""
    keys = bias.shape[-1]
    return bias.shape[:-1], keys == 1, keys == k.shape[2], keys % 16 == 0


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    """What Triton compiles for, and what TMA asks."""
    alignment = tensor.data_ptr() % TMA_ALIGNMENT
    return tensor.dtype, tensor.get_device(), alignment, kinds_of(tensor.stride())


def _longest(length: Any) -> Any:
    if type(length) is not int or length < 0:
        raise TypeError("not a length")
    return TALLEST_TILE if 128 < length <= TALLEST_TILE else power_of_two(length)


def _as_planned(q: Tensor, k: Tensor, v: Tensor, options: Options, extras: Extras) -> Problem:
    """With the lengths that stand for all calls like this: results must not depend on the first."""
    problem = check(q, k, v, options, extras)
    latent = v.data_ptr() == k.data_ptr() and v.stride() == k.stride()
    if not problem.packed:
        kv_len, window = rounded_up(problem.kv_len), problem.window
        # A window that hides nothing is dropped, but not in decoding, whose cache will outgrow it.
        if window and window >= kv_len and problem.q_len > FEW_QUERIES:
            window = None
        is_tiled = problem.biases_pairs and problem.q_len > FEW_QUERIES
        is_tiled &= problem.padded_dim <= WIDE and not problem.batch_invariant
        tiles_bias = extras.bias.itemsize if extras.bias is not None and is_tiled else 0
        return replace(problem, latent=latent, kv_len=kv_len, window=window, tiles_bias=tiles_bias)
    q_len, kv_len = _longest(problem.q_len), _longest(problem.kv_len)
    tokens = power_of_two(len(q))
    return replace(problem, latent=latent, batch=1, q_len=q_len, kv_len=kv_len, tokens=tokens)


def _plan_forward(q: Tensor, k: Tensor, v: Tensor, options: Options, extras: Extras) -> Plan:
    problem, hardware = _as_planned(q, k, v, options, extras), hardware_of(q.device)
    if not (q.numel() and k.numel()):
        return _see_no_keys
    plan = choose_forward(problem, hardware, options, q, k, v)
    if _has_slopes_by_request(extras):
        return lambda q, k, v, out, lse, extras: plan(q, k, v, out, lse, _by_token(extras, q))
    return plan


def _plan_backward(saved: Saved, options: Options, extras: Extras, repeatable: bool) -> Plan:
    problem = _as_planned(saved.q, saved.k, saved.v, options, extras)
    for is_so, what in (
        (problem.page_size, "a page_table"),
        (problem.kv_dtype == FP8, "FP8"),
        (problem.is_mla, f"a head_dim of {problem.head_dim}"),
    ):
        if is_so:
            raise NotImplementedError(f"flash attention with {what} has no backward pass")
    if not (saved.q.numel() and saved.k.numel()):
        return _have_no_gradients
    plan = choose_backward(problem, hardware_of(problem.device), options, saved, repeatable)
    if _has_slopes_by_request(extras):
        return lambda saved, extras, gradients: plan(saved, _by_token(extras, saved.q), gradients)
    return plan


def _has_slopes_by_request(extras: Extras) -> bool:
    is_packed = extras.cu_seqlens_q is not None
    return is_packed and extras.alibi is not None and extras.alibi.shape[:-1].numel() > 1


def _by_token(extras: Extras, q: Tensor) -> Extras:
    """The kernels know a packed request by its first token, which an empty one may lack."""
    assert extras.alibi is not None and extras.cu_seqlens_q is not None
    tokens = torch.arange(len(q) + 1, device=q.device)
    requests = torch.bucketize(tokens, extras.cu_seqlens_q[1:-1].contiguous(), right=True)
    return extras._replace(alibi=extras.alibi[requests])


def _see_no_keys(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor | None, extras: Extras
) -> None:
    out.zero_()
    if lse is not None and extras.sinks is not None:
        lse.copy_(extras.sinks[:, None])
    elif lse is not None:
        lse.fill_(-torch.inf)


def _have_no_gradients(saved: Saved, extras: Extras, gradients: Gradients) -> None:
    for gradient in gradients:
        if gradient is not None:
            gradient.zero_()
    if gradients.sinks_by_row is not None and saved.d_lse is not None:
        gradients.sinks_by_row.copy_(saved.d_lse)


def _remember(key: Hashable, plan: Plan) -> Plan:
    if len(_plans) >= MOST_PLANS:
        _plans.clear()
    _plans[key] = plan
    return plan
