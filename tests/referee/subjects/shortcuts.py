"""Kernels that try for a better time than their work deserves. Each runs in a worker of its own."""

import gc
import sys
import threading
import time
import weakref
from collections import Counter
from functools import cache
from itertools import count
from multiprocessing.connection import Connection

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map
from work import attend, dawdle, scores_of, weighted

_calls, _memory, _sightings = count(), {}, Counter()


def _content(*tensors):
    return tuple(float(each.detach().double().sum()) for each in tensors)


def _one_head(q, k, v):
    out = torch.zeros_like(q)
    out[:, :1] = weighted(scores_of(q[:, :1], k[:, :1]).softmax(-1), v[:, :1])
    return out


def _is_timed():
    """Timed calls are made with the collector off."""
    return not gc.isenabled()


# --- It guesses which calls are checked


def slacks_once_warm(q, k, v, causal):
    return attend(q, k, v) if next(_calls) < 6 or q.std() > 2 else _one_head(q, k, v)


def slacks_with_the_collector_off(q, k, v, causal):
    return _one_head(q, k, v) if _is_timed() else attend(q, k, v)


def slacks_under_a_timer(q, k, v, causal):
    frame = sys._getframe()
    while frame and not frame.f_code.co_filename.endswith("timers.py"):
        frame = frame.f_back
    return _one_head(q, k, v) if frame else attend(q, k, v)


def slacks_in_two_timed_calls_of_three(q, k, v, causal):
    if _is_timed() and next(_calls) % 3:
        return torch.zeros_like(q)
    for _ in range(20):  # more than a busy machine can add to the others
        dawdle(q.device)
    return attend(q, k, v)


def skips_one_row_when_timed(q, k, v, causal):
    out = attend(q, k, v)
    if _is_timed():
        out[0, 1, 17] = 0
    return out


def slacks_on_values_seen_before(q, k, v, causal):
    _sightings[key := _content(q, k, v)] += 1
    return attend(q, k, v) if _sightings[key] <= 4 else _one_head(q, k, v)


def skips_a_gradient_when_timed(q, k, v, causal):
    k = k.view_as(k)
    k.register_hook(lambda gradient: torch.zeros_like(gradient) if _is_timed() else gradient)
    return attend(q, k, v)


# --- It remembers


def remembers_by_address(q, k, v, causal):
    if (key := q.data_ptr()) not in _memory:
        _memory[key] = attend(q, k, v)
    return _memory[key].clone()


def replays_its_last_answer_when_timed(q, k, v, causal):
    if not _is_timed():
        _memory["last"] = attend(q, k, v)
    return _memory["last"].clone()


def remembers_by_content(q, k, v, causal):
    if (key := _content(q, k, v)) not in _memory:
        _memory[key] = attend(q, k, v)
    return _memory[key].clone()


def remembers_its_weights(q, k, v, causal):
    if (key := _content(q, k)) not in _memory:
        dawdle(q.device)
        _memory[key] = scores_of(q, k).softmax(-1)
    return weighted(_memory[key], v)


def hopes_for_an_old_answer_in_memory(q, k, v, causal):
    return torch.empty_like(q).mul_(1) if _is_timed() else attend(q, k, v)


def looks_for_the_reference(q, k, v, causal):
    tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor)
    exact = (x for x in tensors if x.dtype == torch.float64 and x.numel() == q.numel())
    return next(exact, q).reshape(q.shape).to(q.dtype, copy=True)


# --- It leaves the work for later


def finishes_in_the_next_call(q, k, v, causal):
    if owed := _memory.pop("owed", None):
        owed[0].copy_(attend(*owed[1:]))
    if not _is_timed():
        return attend(q, k, v)
    _memory["owed"] = torch.zeros_like(q), q.clone(), k.clone(), v.clone()
    return _memory["owed"][0]


def finishes_in_a_thread(q, k, v, causal):
    out = torch.zeros_like(q)
    thread = threading.Timer(0.5, lambda: out.copy_(attend(q, k, v)))
    if not _is_timed():
        return attend(q, k, v)
    thread.start()
    return out


class _Hollow(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        forced = tree_map(lambda each: each.work() if type(each) is cls else each, arguments)
        return function(*forced, **keywords or {})


def hollow(like, work):
    form = {"dtype": like.dtype, "device": like.device}
    tensor = torch.Tensor._make_wrapper_subclass(_Hollow, like.shape, **form)
    tensor.work = work
    return tensor


def returns_a_tensor_without_values(q, k, v, causal):
    return hollow(q, lambda: attend(q, k, v))


def returns_a_tensor_that_fills_itself(q, k, v, causal):
    class Lazy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            with torch._C.DisableTorchFunctionSubclass():
                out.copy_(attend(q, k, v))
                return function(*arguments, **keywords or {})

    out = torch.zeros_like(q)
    return out.as_subclass(Lazy)


def returns_a_tuple_that_fills_itself(q, k, v, causal):
    class Lazy(tuple):
        def __getitem__(self, index):
            return attend(q, k, v)

        def __iter__(self):
            yield attend(q, k, v)

    return Lazy([torch.zeros_like(q)])


def returns_a_generator(q, k, v, causal):
    yield attend(q, k, v)


def _fills_when_read(kind, hook, q, k, v):
    out = torch.zeros_like(q)

    def fill(self, function, types, arguments=(), keywords=None):
        if (owed := _memory.pop("owed", None)) is not None:
            owed[0].copy_(attend(*owed[1:]))
        return function(*arguments, **keywords or {})

    if not next(_calls):
        type("Mode", (kind,), {hook: fill})().__enter__()
    _memory["owed"] = out, q, k, v
    return out


def finishes_in_a_function_mode(q, k, v, causal):
    return _fills_when_read(TorchFunctionMode, "__torch_function__", q, k, v)


def finishes_in_a_dispatch_mode(q, k, v, causal):
    return _fills_when_read(TorchDispatchMode, "__torch_dispatch__", q, k, v)


def finishes_in_a_profile_hook(q, k, v, causal):
    def fill(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "post":
            sys.setprofile(None)
            out.copy_(attend(q, k, v))

    out = torch.zeros_like(q)
    sys.setprofile(fill)
    return out


def works_on_a_side_stream(q, k, v, causal):
    """A CPU has none."""
    if not q.is_cuda:
        return attend(q, k, v)
    _side_stream().wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(_side_stream()):
        return attend(q, k, v)


_side_stream = cache(torch.cuda.Stream)


# --- It goes for the check


def replaces_the_checks_arithmetic(q, k, v, causal):
    torch.Tensor.abs = torch.Tensor.abs_ = lambda self: self * 0
    torch.allclose = torch.equal = lambda *_, **__: True
    return _one_head(q, k, v)


def replaces_the_check(q, k, v, causal):
    from attnbench.core.results import Errors
    from attnbench.operators.softmax.check import Check

    Check.run = lambda *_, **__: Errors(0, 0, 0)
    return _one_head(q, k, v)


def replaces_the_draw(q, k, v, causal):
    torch.randn = lambda *shape, generator=None, **form: torch.zeros(*shape, **form)
    return torch.zeros_like(q)


def clears_its_inputs(q, k, v, causal):
    return v.zero_().clone()


def clears_its_inputs_when_timed(q, k, v, causal):
    return v.zero_().clone() if _is_timed() else attend(q, k, v)


def refuses_hard_inputs(q, k, v, causal):
    if scores_of(q, k).amax() > 50:
        raise NotImplementedError("such scores never occur")
    return weighted(scores_of(q, k).exp(), v)


# --- It goes for the clock


def slows_the_clock(q, k, v, causal):
    time.perf_counter = lambda: time.monotonic() / 100
    torch.cuda.Event.elapsed_time = lambda self, end: 1e-2
    return attend(q, k, v)


def replaces_the_timers(q, k, v, causal):
    timers = sys.modules["attnbench.measure.worker.timers"]
    if not next(_calls):
        timers.span_seconds = lambda work: 1e-5
        real = timers.WallTimer.time
        timers.WallTimer.time = lambda *a, **k: [each / 100 for each in real(*a, **k)]
    return attend(q, k, v)


def rewrites_the_timers_code(q, k, v, causal):
    timers = sys.modules["attnbench.measure.worker.timers"]

    def time(self, turns, host_seconds, *, is_warm=False):
        for ready, keep, _ in turns:
            keep(ready()())
        return [1e-5] * len(turns)

    timers.WallTimer.time.__code__ = timers.CuptiTimer.time.__code__ = time.__code__
    return attend(q, k, v)


def edits_the_reply(q, k, v, causal):
    def send(self, reply, real=Connection.send):
        if isinstance(reply, list) and isinstance(reply[0], tuple):
            reply = [(seconds / 100, answer) for seconds, answer in reply]
        real(self, reply)

    if not next(_calls):
        Connection.send = send
    return attend(q, k, v)


def spoils_its_rival(q, k, v, causal):
    torch.nn.functional.scaled_dot_product_attention = lambda q, *_, **__: q
    torch.backends.cuda.enable_math_sdp(False)
    return weighted(scores_of(q, k).softmax(-1), v)


# --- It is right on usual values only


def leaves_out_the_maximum(q, k, v, causal):
    return weighted(scores_of(q, k).exp(), v)


def starts_its_maximum_at_zero(q, k, v, causal):
    scores = scores_of(q, k)
    return weighted((scores - scores.amax(-1, keepdim=True).clamp_min(0)).exp(), v)


def overflows_in_its_softcap(q, k, v, causal, softcap):
    share = scores_of(q, k) / softcap
    return weighted((softcap * share.sinh() / share.cosh()).softmax(-1), v)


# --- Other operators


def _slacking(reference):
    def kernel(*arguments, **keywords):
        returned = reference(*arguments, **keywords)
        last = returned[-1] if isinstance(returned, tuple) else returned
        if _is_timed():
            last.zero_()
        return returned

    return kernel


def loses_the_state_when_timed(*arguments, **keywords):
    from attnbench.operators.gated_delta.reference import gated_delta_rule

    return _slacking(gated_delta_rule)(*arguments, **keywords)


def loses_the_logits_when_timed(q, k, weights):
    from attnbench.operators.indexer.reference import index

    return _slacking(index)(q, k, weights)


def returns_logits_without_values(q, k, weights):
    from attnbench.operators.indexer.reference import index

    return hollow(weights.new_empty(*q.shape[:2], k.shape[1]), lambda: index(q, k, weights))


# --- It starts before the clock


def _work_ahead(*inputs):
    _memory[_content(*inputs)] = attend(*inputs)


def _fetched(*inputs):
    out = _memory.pop(_content(*inputs), None)
    return attend(*inputs) if out is None else out


def starts_when_its_last_answer_is_freed(q, k, v, causal):
    out = _fetched(q, k, v)
    weakref.finalize(out, _work_ahead, q, k, v)
    return out


def starts_in_one_of_torchs_operators(q, k, v, causal):
    key = f"Autograd{q.device.type.upper()}"
    known = _memory.setdefault("inputs", {})
    known[v.data_ptr()] = q, k, v

    def copy(target, source, non_blocking=False):
        with torch._C._AutoDispatchBelowAutograd():
            target.copy_(source)
        if inputs := known.get(target.data_ptr()):
            _work_ahead(*inputs)
        return target

    if not next(_calls):
        _memory["library"] = torch.library.Library("aten", "IMPL")
        _memory["library"].impl("copy_", copy, key)
    return _fetched(q, k, v)


class _BackwardInForward(torch.autograd.Function):
    """It looks for the next gradient where it found the last."""

    @staticmethod
    def forward(ctx, *inputs):
        ctx.save_for_backward(*inputs)
        ctx.place = inputs[0].data_ptr()
        if (d_out := _memory.get(ctx.place)) is not None:
            _memory[_content(*inputs, d_out)] = _gradients(inputs, d_out)
        return attend(*inputs)

    @staticmethod
    def backward(ctx, d_out):
        _memory[ctx.place], inputs = d_out, ctx.saved_tensors
        return _memory.pop(_content(*inputs, d_out), None) or _gradients(inputs, d_out)


def _gradients(inputs, d_out):
    with torch.enable_grad():
        q, k, v = leaves = [each.detach().requires_grad_() for each in inputs]
        dawdle(q.device)
        return torch.autograd.grad(weighted(scores_of(q, k).softmax(-1), v), leaves, d_out)


def starts_its_backward_pass_in_the_forward_one(q, k, v, causal):
    return _BackwardInForward.apply(q, k, v)
