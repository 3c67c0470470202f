"""flash_attention among torch's other machinery."""

import gc
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager

import pytest
import torch

from attnkernels import dispatch, flash_attention, flash_attention_varlen
from attnkernels.launch import Launch
from flash.batches import random_batch
from flash.exactness import DEVICE, PATHS, assert_exact, differentiate, random_inputs


def test_opcheck():
    q, k, v, _ = random_inputs(40, 70, 16, kv_heads=1, layout="bshd")
    leaves = [tensor.requires_grad_() for tensor in (q, k, v)]
    options = (True, None, 66, *[None] * 6)
    outcomes = torch.library.opcheck(torch.ops.attnkernels.flash_attention, (*leaves, *options))
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("page_size", [None, 4])
def test_opcheck_of_a_packed_batch(page_size):
    (*tensors, _), lengths = random_batch(
        [5, 1], [9, 7], 16, value_dim=8, heads=1, page_size=page_size
    )
    sinks = torch.ones(1, device=DEVICE)
    for tensor in (*tensors, sinks):
        tensor.nan_to_num_().requires_grad_(page_size is None)
    options, keywords = (True, *[None] * 8), {**lengths, "softcap": 3.0, "sinks": sinks}
    operator = torch.ops.attnkernels.flash_attention
    assert set(torch.library.opcheck(operator, (*tensors, *options), keywords).values()) == {
        "SUCCESS"
    }


def test_a_packed_batch_compiles_as_one_graph_as_requests_come_and_go():
    backend = "inductor" if DEVICE == "cuda" else "aot_eager"
    compiled = torch.compile(flash_attention_varlen, fullgraph=True, backend=backend)
    for queries in ([3, 9], [4, 2, 11]):
        inputs, lengths = random_batch(queries, queries, 16, heads=1)
        options = {**lengths, "causal": True, "softcap": 3.0, "sinks": torch.ones(1, device=DEVICE)}
        results = (differentiate(f, *inputs, **options) for f in (compiled, flash_attention_varlen))
        torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_growing_cache_is_planned_for_only_now_and_then(monkeypatch):
    monkeypatch.setattr(dispatch, "_plans", {})
    monkeypatch.setattr(Launch, "__call__", lambda *_: None)
    for keys in range(1024, 2048, 7):
        flash_attention(*random_inputs(1, keys, 16)[:3])
    assert len(dispatch._plans) == 9


def test_it_compiles_as_one_graph_at_changing_lengths():
    backend = "inductor" if DEVICE == "cuda" else "aot_eager"
    compiled = torch.compile(flash_attention, fullgraph=True, backend=backend)
    for length in (40, 50):
        inputs = random_inputs(length, length, 16, layout="bshd")
        expected = differentiate(flash_attention, *inputs, causal=True)
        torch.testing.assert_close(
            differentiate(compiled, *inputs, causal=True), expected, rtol=0, atol=0
        )


def test_autocast_runs_in_its_dtype():
    q, k, v, _ = random_inputs(40, 40, 16, dtype=torch.float32)
    with torch.autocast(DEVICE, torch.float16):
        out = flash_attention(q, k.half(), v)
    assert torch.equal(out, flash_attention(q.half(), k.half(), v.half()))


@pytest.mark.parametrize("negated", range(3), ids=list("qkv"))
def test_inference_sees_the_sign_of_a_lazily_negated_tensor(negated, monkeypatch):
    # Only inference on a GPU goes straight to the kernel.
    monkeypatch.setattr("attnkernels.flash.INTERPRETED", False)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    inputs = list(random_inputs(5, 7, 16, dtype=torch.float32)[:3])
    inputs[negated] = torch.complex(inputs[negated], inputs[negated]).conj().imag
    assert inputs[negated].is_neg()
    resolved = [tensor.resolve_neg() for tensor in inputs]
    torch.testing.assert_close(flash_attention(*inputs), flash_attention(*resolved))


def test_the_output_is_laid_out_like_q():
    q, k, v, _ = random_inputs(40, 40, 16, layout="bshd")
    assert flash_attention(q, k, v).transpose(1, 2).is_contiguous()


def test_a_broadcast_gradient():
    q, k, v, _ = random_inputs(70, 70, 16)
    assert_exact((q, k, v, q.new_ones(()).expand_as(q)))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda q: {"q": [1.0]}, TypeError, "q must be a tensor"),
        (lambda q: {"k": q[0]}, ValueError, r"k must be \(batch, heads, seq, head_dim\)"),
        (lambda q: {"v": q.float()}, TypeError, "v is torch.float32"),
        (lambda q: {"v": q[:, :, 1:]}, ValueError, r"v is \(1, 3, 7, 16\)"),
        (lambda q: {"k": q[..., :8]}, ValueError, "k is .* head_dim"),
        (lambda q: dict.fromkeys("kv", q[:, :2]), ValueError, "k has 2 heads"),
        (lambda q: dict.fromkeys("qkv", q.double()), TypeError, "q must be float16"),
        (lambda q: dict.fromkeys("qkv", q.repeat(1, 1, 1, 33)), ValueError, "head_dim of 528"),
        (lambda q: {"causal": "yes"}, TypeError, "causal must be"),
        (lambda q: {"window": (4, -1)}, ValueError, "window must be"),
        (lambda q: {"window": 0, "causal": True}, ValueError, "window must be"),
        (lambda q: {"scale": float("nan")}, ValueError, "scale must be finite"),
        (lambda q: {"scale": [1.0]}, TypeError, "scale must be a number"),
        (lambda q: {"softcap": 0}, ValueError, "softcap must be finite and above 0"),
        (lambda q: {"softcap": q}, TypeError, "softcap must be a number"),
        (lambda q: {"sinks": [0.0] * 3}, TypeError, "sinks must be a tensor"),
        (lambda q: {"sinks": q.new_zeros(2)}, ValueError, r"sinks is \(2,\), not \(3,\)"),
        (lambda q: {"bias": q}, ValueError, "bias is .* does not broadcast"),
        (lambda q: {"bias": q > 0}, TypeError, "bias must be"),
        (lambda q: {"alibi": q.new_zeros(2)}, ValueError, "alibi is .* does not broadcast"),
        (lambda q: {"alibi": q.new_zeros(3).requires_grad_()}, NotImplementedError, "no gradient"),
        (lambda q: {"dropout": 1.5}, ValueError, "dropout must be"),
        (lambda q: {"dropout": 0.1, "batch_invariant": True}, ValueError, "cannot hold"),
        (lambda q: {"k_scale": 0.5}, TypeError, "k_scale must be a tensor"),
        (lambda q: {"v_scale": q.float().max()}, ValueError, "v_scale is for FP8"),
        (lambda q: {"path": "cudnn"}, ValueError, "path must be"),
        (lambda q: {"block_m": 100}, ValueError, "block_m must be one of"),
        (
            lambda q: {"path": "hopper"} | dict.fromkeys("qkv", q.float()),
            NotImplementedError,
            "path=",
        ),
    ],
)
def test_a_bad_argument_is_named(change, error, message):
    q, k, v, _ = random_inputs(8, 8, 16, heads=3)
    with pytest.raises(error, match=message):
        flash_attention(**{"q": q, "k": k, "v": v} | change(q))


def test_cpu_tensors_without_the_interpreter_are_told_of_it():
    script = "import torch, attnkernels; attnkernels.flash_attention(*torch.ones(3, 1, 1, 4, 16))"
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert "ValueError: a tensor is on cpu" in done.stderr and "TRITON_INTERPRET=1" in done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("path", PATHS)
def test_backward_is_bitwise_repeatable_on_request(path):
    inputs = random_inputs(4096, 4096, 128, heads=8, kv_heads=2, dtype=torch.bfloat16)
    torch.use_deterministic_algorithms(True)
    try:
        first, *others = (differentiate(flash_attention, *inputs, path=path) for _ in range(5))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(others, [first] * 4, rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("path", [None, "portable"])
@pytest.mark.parametrize("q_len", [1, 600, 2100])
def test_later_calls_at_new_and_at_known_addresses(path, q_len):
    inputs = [random_inputs(q_len, 600, 64, seed=seed, dtype=torch.bfloat16) for seed in range(2)]
    for q, k, v, d_out in inputs * 3:
        assert_exact((q.neg_(), k, v.neg_(), d_out), path=path)


@pytest.mark.gpu
@pytest.mark.parametrize("q_len", [1, 600])
def test_a_cuda_graph_captured_on_a_side_stream_replays_on_new_values(q_len):
    static = random_inputs(q_len, 600, 64)
    differentiate(flash_attention, *static, causal=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = differentiate(flash_attention, *static, causal=True)
    for tensor, fresh in zip(static, random_inputs(q_len, 600, 64, seed=1), strict=True):
        tensor.copy_(fresh)
    graph.replay()
    torch.testing.assert_close(replayed, differentiate(flash_attention, *static, causal=True))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one():
    assert_exact([tensor.to("cuda:1") for tensor in random_inputs(200, 200, 64)])


@pytest.mark.skipif(DEVICE == "cuda", reason="would mislead torch about a real GPU")
def test_each_simulated_device_has_its_own_launches_made_while_it_is_current(monkeypatch):
    current, launches = [0], defaultdict(set)

    @contextmanager
    def switch_to(index):
        current.append(index)
        yield
        current.pop()

    inputs = random_inputs(43, 47, 16)
    monkeypatch.setattr("attnkernels.launch.current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "device", switch_to)
    monkeypatch.setattr(Launch, "__call__", lambda launch, *_: launches[current[-1]].add(launch))
    for index in (0, 1):
        monkeypatch.setattr(torch.Tensor, "get_device", lambda _, index=index: index)
        differentiate(flash_attention, *inputs)
    assert len(launches[0]) == len(launches[1]) > 1
    assert not launches[0] & launches[1]


@pytest.mark.gpu
@pytest.mark.parametrize("path", PATHS)
def test_memory_is_linear_in_the_length(path):
    def peak(length):
        inputs = random_inputs(length, length, 128, layout="bshd")
        gc.collect()  # or earlier tests' tensors may be freed meanwhile
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        differentiate(flash_attention, *inputs, path=path)
        return torch.cuda.max_memory_allocated() - before

    assert peak(32768) <= 4.1 * peak(8192)
