"""`capture` records what a model does, and leaves what it does as it was."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import attnbench
from attnbench.measure.worker.workload import Workload
from attnbench.operators.softmax import captured
from attnbench.project.subject import Subject
from attnbench.sweep.one_off import one_off_sweep
from support import ROOT

RELEASED = ROOT / "tests" / "released" / "6a99311"
Q, K, V = torch.randn(3, 2, 2, 12, 16, generator=torch.Generator().manual_seed(0))
PADDING = (torch.arange(12) < torch.tensor([[12], [7]]))[:, None, None]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calls.safetensors"


@contextmanager
def strictly(path, **options):
    with warnings.catch_warnings(action="error", category=UserWarning):  # noqa: SIM117
        with attnbench.capture(path, **options):
            yield


def jobs_of(*paths, impl="sdpa"):
    return one_off_sweep([("impl", impl), ("inputs", paths)], has_gpu=False).jobs


def replayed(job):
    workload = Workload(Subject(), job)
    captured_values = job.case.known_features["inputs"].timed_probe(job.case)
    return workload.prepare(workload.draw(0, captured_values)).forward()


def without_padding(output, kept=PADDING[:, 0, 0]):
    return output.transpose(1, 2)[kept]


def assert_replays(path, outputs):
    for impl in ("sdpa", "naive"):
        for job, output in zip(jobs_of(path, impl=impl), outputs, strict=True):
            if impl == "sdpa" or output.dtype == torch.float32:
                torch.testing.assert_close(replayed(job).view_as(output), output)


def test_a_capture_of_the_first_format_replays_as_it_did():
    path = RELEASED / "calls.safetensors"
    assert [job.case.problem.replace("+inputs=calls.safetensors", "") for job in jobs_of(path)] == [
        "forward/fp32/B2-H2-N6-d8/causal/#0/+scale=0.2",
        "forward/fp32/B2-H2-N6-d8/#1/+mask=captured",
        "forward/fp32/B2-H2-N6-d8/causal/#2/+mask=captured",
        "forward/fp32/B2-H2-N6-d8/causal/window=3/#3",
        "forward/fp32/B2-H2-N6-d8/#4/+score=captured",
        "forward/bf16/B2-H2-N1-d8/kv_heads=1/kv_len=6/#5",
    ]
    outputs = load_file(RELEASED / "outputs.safetensors")
    assert_replays(path, [outputs[name] for name in sorted(outputs)])


def test_a_mask_that_only_hides_keys_is_stored_as_one_row(path):
    causal, added = torch.ones(12, 12, dtype=torch.bool).tril(), torch.randn(12)
    holes = PADDING & (torch.arange(12) != 3)
    masks = [holes, holes & causal, holes.repeat(1, 1, 12, 1), added.where(PADDING, -1e9)]
    with strictly(path):
        outputs = [sdpa(Q, K, V, mask) for mask in masks]
    stored = [each.shape for name, each in load_file(path).items() if name[2:] in ("mask", "bias")]
    assert stored == [PADDING.shape] * 5
    assert_replays(path, outputs)


def test_padded_batches_become_requests(path):
    near, left = (torch.arange(12)[:, None] - torch.arange(12)), PADDING.flip(3)
    calls = {
        "q12_q7": (Q, PADDING, PADDING),
        "causal q12_q7": (Q, left & (near >= 0), left),
        "causal window=3 q12_q7": (Q, PADDING & (near >= 0) & (near < 3), PADDING),
        "window=4 q12_q7": (Q, PADDING & (near.abs() < 4), PADDING),
        "q1s12_q1s7": (Q[:, :, :1], left, left[..., -1:]),
        "q5s12_q5s7": (
            Q[:, :, :5],
            PADDING.repeat(1, 1, 5, 1),
            PADDING[..., :5],
        ),  # cross-attention
        "causal q9_q4": (Q[:, :, :9], left & (near[:9] >= 0), left[..., :9]),  # into a static cache
    }
    with strictly(path):
        outputs = [
            without_padding(sdpa(q, K, V, seen), kept[:, 0, 0]) for q, seen, kept in calls.values()
        ]
    found = [[*filter(None, job.case.shape[3:]), job.case.requests] for job in jobs_of(path)]
    assert [*map(" ".join, found)] == [*calls]
    assert_replays(path, outputs)
    axes = [("impl", "sdpa"), ("inputs", f"{path}#0"), ("batch", "3")]
    (larger,), (padded,) = (
        one_off_sweep([*axes, *more], has_gpu=False).jobs for more in ([], [("requests", "null")])
    )
    torch.testing.assert_close(replayed(larger), torch.cat([outputs[0], outputs[0][:12]]))
    assert padded.case.runs == ((3, 12, 12),)


@pytest.mark.parametrize(
    ("model_type", "attention", "more"),
    [
        ("llama", "sdpa", {}),  # which repeats KV heads in prefill, and folds a group to decode
        (
            "gpt_oss",
            "eager",
            {"num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 5},
        ),
        ("gemma2", "eager", {"attn_logit_softcapping": 0.01, "sliding_window": 5}),
    ],
)
def test_a_padded_generate_replays_the_models_own_heads(path, model_type, attention, more):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 8, "vocab_size": 9, "pad_token_id": 0}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    config = transformers.AutoConfig.for_model(
        model_type, num_hidden_layers=2, initializer_range=0.2, **sizes, **heads, **more
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    kept, outputs = PADDING.flip(3)[:, 0, 0], []
    for layer in model.eval().model.layers:
        layer.self_attn.o_proj.register_forward_pre_hook(lambda _, given: outputs.append(given[0]))
    with strictly(path):
        tokens = torch.randint(3, 9, kept.shape)
        model.generate(tokens, attention_mask=kept.long(), min_new_tokens=6, max_new_tokens=6)
    jobs = jobs_of(path, impl="naive")
    assert {(job.case.heads, job.case.kv_heads, job.case.mask) for job in jobs} == {(4, 2, None)}
    for job, output in zip(jobs, outputs, strict=True):
        real = output[kept[:, -output.shape[1] :]]
        torch.testing.assert_close(replayed(job).reshape(real.shape), real)
    assert jobs_of(f"{path}#5")[0].case == jobs_of(f"{path}#05")[0].case


def test_a_hybrid_models_other_layers_are_counted(path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 8, "vocab_size": 9, "linear_key_head_dim": 4}
    config = transformers.AutoConfig.for_model("qwen3_5_text", num_hidden_layers=4, **sizes)
    model, call = transformers.AutoModel.from_config(config), torch.nn.Module.__call__
    only_linear = r"written. Left out 3 calls: \w+DeltaNet [^.]+\.$"
    with pytest.warns(UserWarning, match=only_linear), attnbench.capture(path):
        model(torch.ones(1, 4, dtype=torch.long))
    assert torch.nn.Module.__call__ is call


def test_eager_attention_of_another_rule_is_left_out(path):
    registry = pytest.importorskip("transformers.modeling_utils").ALL_ATTENTION_FUNCTIONS

    def eager(module, q, k, v, mask, *, scaling, temperature):
        return sdpa(q, k, v, mask, scale=scaling / temperature).transpose(1, 2), None

    with pytest.warns(UserWarning, match="1 call: .* does more"), attnbench.capture(path):
        attend = registry.get_interface("eager", eager)
        plain, _ = (attend(None, Q, K, V, None, scaling=0.3, temperature=t)[0] for t in (1, 2))
    assert_replays(path, [plain.transpose(1, 2)])


def test_calls_are_recorded_from_any_thread_and_in_any_mode(path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threading.get_ident).result()  # so the thread is older than the block
        with strictly(path):
            outputs = [pool.submit(sdpa, Q, K, V).result()]
            with torch.inference_mode():
                outputs.append(sdpa(Q + 1, K + 1, V + 1))
            with torch.device("meta"):
                outputs.append(sdpa(Q, K, V, PADDING.repeat(1, 1, 12, 1)))
            outputs[-1] = without_padding(outputs[-1])
            outputs.append(sdpa(Q[:, :, :5], K, V, causal_lower_right(5, 12)))
            outputs.append(torch.func.vjp(lambda q: sdpa(q, K, V), 2 * Q)[0])
            outputs.append(torch.compile(lambda q: sdpa(q, K, V), backend="aot_eager")(3 * Q))
    assert_replays(path, outputs)


def test_the_models_results_gradients_and_random_numbers_are_its_own(path):
    layer = torch.nn.TransformerEncoderLayer(32, 2, 16, batch_first=True)
    encoder = torch.nn.TransformerEncoder(layer, 1).eval()

    def model():
        torch.manual_seed(0)
        q = Q.clone().requires_grad_()
        with FlopCounterMode(display=False) as counter:
            out = checkpoint(sdpa, q, K, V, dropout_p=0.5, use_reentrant=False)
            out.sum().backward()
        with torch.no_grad():
            fast = encoder(torch.randn(2, 12, 32), src_key_padding_mask=~PADDING[:, 0, 0])
        mapped = torch.vmap(torch.func.grad(lambda q: sdpa(q, q, q).sum()))(Q)
        return out, q.grad, fast, mapped, torch.rand(3), counter.get_total_flops()

    expected = model()
    with pytest.warns(UserWarning, match="dropout of 1 call"), attnbench.capture(path):
        found = model()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert [job.case.requests for job in jobs_of(path)] == [None, "q12_q7"]


def test_the_fast_path_of_multihead_attention_is_replayed(path):
    layer, x = torch.nn.MultiheadAttention(32, 2, batch_first=True).eval(), torch.randn(2, 12, 32)
    future = torch.ones(12, 12, dtype=torch.bool).triu(1)
    options = [{}, {"key_padding_mask": ~PADDING[:, 0, 0]}, {"attn_mask": future}]
    with torch.no_grad():
        with strictly(path):
            outputs = [layer(x, x, x, **each)[0] for each in options]
        for job, output in zip(jobs_of(path), outputs, strict=True):
            heads = replayed(job)
            if job.case.requests:
                heads, output = heads.flatten(1), output[PADDING[:, 0, 0]]
            else:
                heads = heads.transpose(1, 2).flatten(2)
            torch.testing.assert_close(layer.out_proj(heads), output)


def test_flex_attention_is_replayed_where_it_can_be(path):
    slopes, ends = torch.tensor([0.5, 0.1]), torch.tensor([12, 7])
    window = create_block_mask(lambda b, h, i, j: (j <= i) & (i - j < 4), 1, 1, 12, 12, "cpu")
    padded = create_block_mask(lambda b, h, i, j: j < ends[b], 2, 1, 12, 12, "cpu")
    flex = torch.compile(flex_attention)
    with pytest.warns(UserWarning, match="1 call: .* more than add"), attnbench.capture(path):
        outputs = [
            flex(Q, K, V, block_mask=window),
            flex(Q, K, V, lambda score, b, h, i, j: score + slopes[h] * (j - i), padded, 0.3),
        ]
        flex(Q, K, V, lambda score, b, h, i, j: 50 * torch.tanh(score / 50))
    assert jobs_of(path)[0].case.window == 4
    assert_replays(path, outputs)


def test_what_is_left_out_is_counted_once_the_file_is_safe(path):
    layer, x = torch.nn.MultiheadAttention(32, 2), torch.randn(12, 2, 32)
    jagged = torch.nested.nested_tensor([x[:5], x], layout=torch.jagged).transpose(1, 2)
    with pytest.raises(UserWarning) as warned, strictly(path):
        torch.vmap(sdpa)(Q, K, V)
        for _ in range(2):
            layer(x, x, x)
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(Q, K, V)
        with warnings.catch_warnings(action="ignore"):
            sdpa(jagged, jagged, jagged)
        output = sdpa(Q, K, V)
    counts = [part.partition(":")[0] for part in str(warned.value).split("Left out ")[1:]]
    assert counts == ["1 call", "2 calls", "1 call", "1 call"], warned.value
    assert_replays(path, [output])


def test_a_librarys_operator_is_counted_unless_it_calls_sdpa(path):
    @torch.library.custom_op("example::attention", mutates_args=())
    def attention(q: torch.Tensor, is_fused: bool) -> torch.Tensor:
        return 2 * q if is_fused else sdpa(q, K, V)

    attention.register_autograd(lambda context, gradient: (2 * gradient, None))
    q = Q.clone().requires_grad_()
    with pytest.warns(UserWarning, match="1 call: example::attention"), attnbench.capture(path):
        attention(q, True).sum().backward()
        output = attention(Q, False)
    assert (q.grad == 2).all()
    assert_replays(path, [output])


@pytest.mark.gpu
def test_calls_on_a_gpu_are_recorded_and_keep_their_gradients(path):
    q, k, v = (each.cuda().half() for each in (Q, K, V))
    bias = torch.randn(12, 12, device="cuda", requires_grad=True)

    def model():
        flexed = flex_attention(q, k, v, lambda score, b, h, i, j: score + bias[i, j])
        fused = sdpa(q, k, v, is_causal=True), sdpa(q[:, :, :5], k, v, causal_lower_right(5, 12))
        return *fused, flexed, *torch.autograd.grad(flexed.sum(), bias)

    expected = model()
    with strictly(path):
        found = model()
    torch.testing.assert_close(found, expected)
    assert [(job.case.causal, job.case.score) for job in jobs_of(path)] == [
        (False, "captured"),
        *[(True, None)] * 2,
    ]


def test_a_full_disk_is_reported_after_the_model_has_run(path, monkeypatch):
    full = "attnbench.operators.softmax.capturing.recorder.TemporaryFile"
    monkeypatch.setattr(full, lambda dir: open("/dev/full", "wb"))  # noqa: PTH123, SIM115
    with pytest.raises(attnbench.AttnbenchError, match="No space"), strictly(path):
        output = sdpa(Q, K, V)
    assert torch.equal(output, sdpa(Q, K, V)) and not path.exists()


def test_a_block_that_raises_keeps_its_calls_and_replaces_nothing(path):
    with strictly(path):
        whole = [sdpa(Q, K, V), sdpa(K, Q, V)]
    for number, stop in enumerate((KeyboardInterrupt, torch.OutOfMemoryError), 1):
        with pytest.raises(stop) as raised, strictly(path):
            output = sdpa(Q, K, number * V)
            raise stop
        part = path.with_name(f"calls-unfinished-{number}.safetensors")
        assert str(part) in raised.value.__notes__[0]
        assert_replays(part, [output])
    with pytest.raises(ZeroDivisionError), strictly(path):
        raise ZeroDivisionError
    assert_replays(path, whole)
    assert len(list(path.parent.iterdir())) == 3


def test_a_models_weights_are_not_overwritten(path):
    save_file({"weight": Q}, path)
    with pytest.raises(attnbench.UsageError, match="is no capture"), strictly(path):
        sdpa(Q, K, V)
    assert list(load_file(path)) == ["weight"]


def test_a_file_is_read_once_however_many_calls_it_has(path):
    with strictly(path):
        for _ in range(50):
            sdpa(Q, K, V, PADDING)
    before = captured._version_of.cache_info().misses
    assert len(jobs_of(path)) == 50
    assert captured._version_of.cache_info().misses == before + 1


def test_captures_of_one_name_are_known_by_their_values(tmp_path):
    a, copy, b = (tmp_path / folder / "calls.safetensors" for folder in ("a", "copy", "b"))
    with strictly(a), strictly(copy):
        sdpa(Q, K, V), sdpa(Q, K, -V)
    with strictly(b):
        sdpa(Q, K, V), sdpa(Q, K, 2 * V)
    same, first, second = jobs = jobs_of(a, copy, b)
    assert [job.case.id.partition("calls.safetensors")[2] for job in jobs] == [
        "#0",
        f"#1@{first.case.inputs_digest}",
        f"#1@{second.case.inputs_digest}",
    ]
    torch.testing.assert_close(replayed(second), -2 * replayed(first))
    with strictly(a):
        sdpa(K, Q, V)
    with pytest.raises(NotImplementedError, match="captured again"):
        replayed(same)
