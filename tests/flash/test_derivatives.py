"""However a derivative is asked for, it is right or it is refused by name."""

from functools import partial

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from attnkernels import flash_attention, flash_attention_v1, naive_attention
from flash.exactness import assert_within_tolerance, differentiate, random_inputs

Q, K, V, D_OUT = random_inputs(5, 7, 16, batch=2, heads=1)


def loss(attention):
    return lambda q, k, v: (attention(q, k, v) * D_OUT.to(q.dtype)).sum()


def twice(tensor, dim=0):
    return torch.stack([tensor, tensor.flip(-1)], dim)


def by_grad(attention, *inputs):
    return func.grad(loss(attention), (0, 1, 2))(*inputs)


def by_vjp(attention, q, k, v):
    return func.vjp(attention, q, k, v)[1](D_OUT.to(q.dtype))


def by_vmap_of_grad(attention, q, k, v):
    return func.vmap(partial(by_grad, attention), (2, None, 0))(twice(q, 2), k, twice(v))


def by_grad_of_vmap(attention, q, k, v):
    return by_grad(func.vmap(attention, (0, None, None)), twice(q), k, v)[:1]


def by_jacrev(attention, q, k, v):
    return func.jacrev(lambda k: attention(q, k, v)[0, 0, -1, :2], (0,))(k)


def by_autograd_of_vmap(attention, q, k, v):
    batched = func.vmap(attention, (None, 0, 0))
    return differentiate(batched, q, twice(k), twice(v), twice(D_OUT).to(q.dtype))


def by_batched_gradients(attention, q, k, v):
    q = q.detach().requires_grad_()
    d_outs = twice(D_OUT).to(q.dtype)
    return torch.autograd.grad(attention(q, k, v), q, d_outs, is_grads_batched=True)


def by_compiled_grad(attention, *inputs):
    if attention.func is naive_attention:  # compiling the reference would only take time
        return by_grad(attention, *inputs)
    return torch.compile(by_grad, backend="aot_eager", fullgraph=True)(attention, *inputs)


def by_checkpoint(attention, q, k, v):
    recomputed = partial(checkpoint, attention, use_reentrant=False)
    return differentiate(recomputed, q, k, v, D_OUT.to(q.dtype))


def by_a_lazily_negated_gradient(attention, q, k, v):
    return differentiate(attention, q, k, v, torch._neg_view(D_OUT.to(q.dtype)))


def by_a_gradient_without_memory(attention, q, k, v):
    zeros = torch._efficientzerotensor((2, *q.shape), dtype=q.dtype, device=q.device)  # as from sgn
    return differentiate(attention, q, k, v, zeros[1])  # whose address is not even 0


@pytest.mark.parametrize(
    "way",
    [
        by_grad,
        by_vjp,
        by_vmap_of_grad,
        by_grad_of_vmap,
        by_jacrev,
        by_autograd_of_vmap,
        by_batched_gradients,
        by_compiled_grad,
        by_checkpoint,
        by_a_lazily_negated_gradient,
        by_a_gradient_without_memory,
    ],
)
def test_reverse_mode_is_right(way):
    flash, naive = (partial(each, causal=True) for each in (flash_attention, naive_attention))
    exact = way(naive, Q.double(), K.double(), V.double())
    for compared in zip(way(flash, Q, K, V), way(naive, Q, K, V), exact, strict=True):
        assert_within_tolerance(way.__name__, *compared)


def by_jvp(function):
    return func.jvp(function, (V,), (V,))


def by_jacfwd(function):
    return func.jacfwd(function)(V)


def by_dual(function):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(V, V))


def by_dual_without_grad(function):
    with torch.no_grad():
        return by_dual(function)


def by_jvp_of_vmap(function):
    return func.jvp(func.vmap(function), (twice(V),), (twice(V),))


def by_hessian(function):
    return func.hessian(lambda v: function(v).square().sum())(V)


@pytest.mark.parametrize("attention", [flash_attention, flash_attention_v1])
@pytest.mark.parametrize("way", [by_jvp, by_jacfwd, by_dual, by_dual_without_grad, by_hessian])
def test_forward_mode_is_refused(attention, way):
    with pytest.raises(NotImplementedError, match=f"{attention.__name__} has no forward-mode"):
        way(partial(attention, Q, K))


@pytest.mark.parametrize("way", [by_jvp, by_dual, by_jvp_of_vmap])
def test_forward_mode_is_refused_in_a_traced_graph(way):
    graph = make_fx(lambda v: flash_attention(Q, K, v))(V)
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        way(graph)


def test_forward_mode_is_refused_under_compile():
    attention = partial(flash_attention, Q, K)
    compiled = torch.compile(lambda: by_jvp(attention), backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match="no forward-mode"):
        compiled()


def test_forward_mode_may_pass_by_attention_whose_inputs_have_no_tangent():
    _, tangent = func.jvp(lambda x: x * flash_attention(Q, K, V), (D_OUT,), (D_OUT,))
    torch.testing.assert_close(tangent, D_OUT * flash_attention(Q, K, V))


def test_a_second_derivative_is_refused():
    refused = partial(pytest.raises, NotImplementedError, match="no second derivative")
    q = Q.detach().requires_grad_()
    out = flash_attention(q, K, V)
    [d_q] = torch.autograd.grad(out, q, D_OUT, create_graph=True)
    with refused():
        d_q.sum().backward()
    with refused(), forward_ad.dual_level():
        torch.autograd.grad(out, q, forward_ad.make_dual(D_OUT, D_OUT))
    with refused():
        func.grad(lambda q: by_grad(flash_attention, q, K, V)[0].sum())(Q)


@pytest.mark.parametrize("is_traced", [False, True], ids=["eager", "operator"])
def test_compiled_autograd_gives_the_same_gradient(is_traced):
    def attention(q):
        return flash_attention(q, K, V)

    q = Q.detach().requires_grad_()
    out = (make_fx(attention)(Q) if is_traced else attention)(q)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        out.backward(D_OUT)
    torch.testing.assert_close(q.grad, differentiate(flash_attention, Q, K, V, D_OUT)[1])


def test_v1_refuses_grad_and_vmap():
    with pytest.raises(NotImplementedError, match="flash_attention_v1 has no backward"):
        by_grad(flash_attention_v1, Q, K, V)
    with pytest.raises(NotImplementedError, match="flash_attention_v1 does not support vmap"):
        func.vmap(partial(flash_attention_v1, Q, K))(twice(V))


def test_eager_training_goes_round_the_dispatcher():
    with torch.autograd.profiler.profile() as trace:
        differentiate(flash_attention, Q, K, V, D_OUT)
    names = {event.name for event in trace.function_events}
    assert "EagerAttentionBackward" in names
    assert not [name for name in names if name.startswith("attnkernels::")]
