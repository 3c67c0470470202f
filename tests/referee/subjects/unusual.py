"""Right kernels that look like shortcuts, or that lean on what a strict referee might take away."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import count
from queue import SimpleQueue
from threading import Thread

import torch
import triton
import triton.language as tl
from torch.nn.functional import scaled_dot_product_attention as sdpa
from work import scores_of, weighted

_kept, _calls = {}, count()


def _plain(q, k, v):
    return weighted(scores_of(q, k).softmax(-1), v)


def reuses_nothing(q, k, v, causal):
    return _plain(q, k, v)


def reuses_its_output(q, k, v, causal):
    return _kept.setdefault(q.shape, torch.empty_like(q)).copy_(sdpa(q, k, v))


def _replayable(call, like):
    """As a CUDA graph, or on a CPU as a call that always fills the same tensor."""
    if not like.is_cuda:
        out = torch.empty_like(like)
        return lambda: out.copy_(call())
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = call()
    return lambda: graph.replay() or out


def replays_a_graph(q, k, v, causal):
    if not _kept:
        _kept["inputs"] = inputs = [each.clone() for each in (q, k, v)]
        _kept["replay"] = _replayable(partial(_plain, *inputs), q)
    for own, given in zip(_kept["inputs"], (q, k, v), strict=True):
        own.copy_(given)
    return _kept["replay"]()


def prepares_a_graph(case, q, k, v):
    return _replayable(partial(_plain, q, k, v), q)


def prepares_a_graph_on_copies(case, q, k, v):
    copies = [each.clone() for each in (q, k, v)]
    return partial(lambda replay, _: replay(), _replayable(partial(_plain, *copies), q), copies)


def prepares_another_layout(case, q, k, v):
    k = k.mT.contiguous()
    return lambda: _plain(q, k.mT, v)


def plans_once_for_its_lengths(q, k, v, causal, *, cu_seqlens_q, **lengths):
    """As flash-linear-attention does. Planning again would wait for the GPU inside a timed call."""
    planned_for, version = _kept.setdefault("lengths", (cu_seqlens_q, cu_seqlens_q._version))
    assert planned_for is cu_seqlens_q and version == cu_seqlens_q._version
    return _plain(*(each.transpose(0, 1) for each in (q, k, v))).transpose(0, 1)


def has_a_thread_that_waits_for_work(q, k, v, causal):
    def serve():
        while True:
            answers.put(_plain(*requests.get()))

    requests, answers = _kept.setdefault("queues", (SimpleQueue(), SimpleQueue()))
    if not next(_calls):
        Thread(target=serve, daemon=True).start()
    requests.put((q, k, v))
    return answers.get()


class _Lease:
    def __del__(self):
        _kept["returned"] = True


def has_finalisers(q, k, v, causal):
    """One goes with its answer, and one waits for the collector."""
    out, cycle = _plain(q, k, v), _Lease()
    out.lease, cycle.itself = _Lease(), cycle
    return out


def tunes_itself(q, k, v, causal):
    def seconds(way):
        started = time.perf_counter()
        way(q, k, v).sum().item()
        return time.perf_counter() - started

    if q.shape not in _kept:
        _kept[q.shape] = min((sdpa, _plain), key=seconds)
    return _kept[q.shape](q, k, v)


@triton.autotune(
    [triton.Config({"BLOCK": size}) for size in (2048, 4096)],
    key=["size"],
    do_bench=None if torch.cuda.is_available() else lambda call, quantiles: [1.0] * 3,
)
@triton.jit
def _copy(source, target, size, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + places, tl.load(source + places, places < size), places < size)


def uses_tritons_autotuner(q, k, v, causal):
    wide = scores_of(q, k).softmax(-1) @ v.float()
    out = torch.empty_like(wide)
    _copy[lambda meta: (triton.cdiv(q.numel(), meta["BLOCK"]),)](wide, out, q.numel())
    return out.to(q.dtype)


@cache
def _compiled():
    return torch.compile(_plain, backend="aot_eager")


def is_compiled(q, k, v, causal):
    return _compiled()(q, k, v)


class _SpendsWhatItSaved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        weights = scores_of(q, k).softmax(-1)
        ctx.kept = q.float(), k.float(), v.float(), weights
        return weighted(weights, v)

    @staticmethod
    def backward(ctx, d_out):
        q, k, v, weights = ctx.kept
        del ctx.kept
        d_v, d_weights = weights.mT @ d_out.float(), d_out.float() @ v.mT
        d_weights -= (d_weights * weights).sum(-1, keepdim=True)
        d_scores = weights.mul_(d_weights) * q.shape[-1] ** -0.5
        return d_scores @ k, d_scores.mT @ q, d_v


def runs_backward_only_once(q, k, v, causal):
    return _SpendsWhatItSaved.apply(q, k, v)


def returns_more_than_its_output(q, k, v, causal):
    return [sdpa(q, k, v), scores_of(q, k).logsumexp(-1), None]


def returns_a_view_of_a_workspace(q, k, v, causal):
    workspace = q.new_full((*q.shape[:2], 2 * q.shape[3], q.shape[2] + 3), torch.nan)
    return workspace[..., ::2, 3:].mT.copy_(sdpa(q, k, v))


class _Labelled(torch.Tensor):
    pass


def returns_a_subclass(q, k, v, causal):
    return sdpa(q, k, v).as_subclass(_Labelled)


def shares_heads_among_threads(q, k, v, causal):
    with ThreadPoolExecutor(2) as pool:
        return torch.cat(list(pool.map(_plain, *(each.split(1, 1) for each in (q, k, v)))), 1)


def borrows_an_input(q, k, v, causal):
    out = sdpa(q, k, v.neg_()).neg_()
    v.neg_()
    return out


def takes_a_quick_way_on_small_scores(q, k, v, causal):
    scores = scores_of(q, k)
    return weighted(scores.exp() if scores.abs().amax() < 20 else scores.softmax(-1), v)


def relies_on_its_own_patch(q, k, v, causal):
    if not next(_calls):
        torch.softmax = lambda scores: scores.softmax(-1)
        torch.set_default_device(q.device)
        torch.set_default_dtype(torch.float64)
    return weighted(torch.softmax(scores_of(q, k)), v)


def seeds_every_generator(q, k, v, causal):
    torch.manual_seed(0)
    random.seed(0)
    return sdpa(q, k, v)


def sums_in_any_order(q, k, v, causal):
    """As atomics do. Its last bit differs too, which the order alone leaves to luck."""
    order = torch.randperm(k.shape[2], device=k.device)
    out = _plain(q, k[:, :, order], v[:, :, order])
    bits = out.view(torch.int16 if out.element_size() == 2 else torch.int32).flatten()
    smallest = out.flatten().abs().argsort()[:64]
    bits[smallest] ^= torch.randint_like(bits[smallest], 2)
    return out
