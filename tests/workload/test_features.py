"""For each feature a right kernel passes, one that ignores it fails, one that lacks it skips."""

import pytest
import torch
from safetensors.torch import save_file
from torch.nn.functional import scaled_dot_product_attention as sdpa

import attnbench
from attnbench.measure.supervisor import Supervisor
from attnbench.measure.worker.workload import Workload
from attnbench.operators.softmax.features import FEATURES
from attnbench.sweep.load import load_sweep
from attnbench.sweep.one_off import one_off_sweep
from measure.jobs import SUBJECT
from support import HAS_GPU

# The axes, and how to get them wrong: a keyword to ignore, or a function of `featured`.
WORKLOADS = [
    ("scale: 0.18", "scale"),
    ("softcap: 50", "softcap"),
    ("softcap: 1000, causal: true", "softcap"),
    ("sinks: true, kv_len: 2000", "sinks"),
    ("softcap: 50, sinks: true", "takes_sinks_for_scores"),
    ("head_dim_v: 8", "takes_k_for_v"),
    ("head_dim_v: 8, latent: true", "takes_the_end_of_k_for_v"),
    ("requests: q70_3q1s90_q5s33, causal: true", "cu_seqlens_k"),
    ("page_size: 16, kv_len: 90, causal: true", "the pages' order"),
    ("page_size: 16, kv_len: 90", "kv_lens"),
    ("kv_dtype: fp8", "v_scale"),
    ("kv_dtype: fp8", "swaps_the_scales"),
    ("dtype: fp8", "q_scale"),
    ("mask: 'prefix-lm:20', kv_len: 90", "mask_mod"),
    ("mask: 'chunked:16', causal: true", "mask_mod"),
    ("mask: 'featured:hides_one_pair', kv_len: 2000", "mask_mod"),
    ("mask: 'featured:dilated'", "mask_mod"),
    ("score: alibi, causal: true", "score_mod"),
    ("score: 'featured:clips'", "score_mod"),
    ("top_k: 9, causal: true", "indices"),
    ("window: 60, kv_len: 90", "the window's edge"),
    ("window: 1900, kv_len: 2000, causal: true", "the window's edge"),
]
MIXTURES = [
    "inputs: [peaked, sink, outlier], causal: true, timing: warm",
    "softcap: 30, sinks: true, scale: 0.1, head_dim_v: 8, window: 9, causal: true",
    "requests: q70_3q1s90_q9s5, causal: true, sinks: true, score: alibi, mask: 'chunked:16'",
    "requests: q70_3q1s90, mask: 'featured:dilated', latent: true, head_dim_v: 8, inputs: sink",
]
FORWARD_MIXTURES = [
    "requests: q70_q1s90, page_size: 16, shared_prefix: 48, kv_dtype: [null, fp8], inputs: outlier",
    "requests: q70_3q1s90, page_size: [1, 48], kv_dtype: fp8, causal: true, window: 20",
    "page_size: 16, dtype: fp8, latent: true, head_dim_v: 8, softcap: 20, sinks: true",
    "model: [gpt-oss-120b, gemma2-27b, deepseek-v3], tp: 16, requests: [q150, 2q1s150]",
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def supervisor():
    with Supervisor(SUBJECT) as supervisor:
        yield supervisor


@pytest.fixture
def measure(supervisor, tmp_path):
    def measure(entry, axes, device="cpu", dtype="bf16"):
        usual = {"dtype": dtype, "heads": 4, "kv_heads": 2, "head_dim": 32, "batch": 2, "N": 70}
        taken = {"requests": ("batch", "N"), "model": ("heads", "kv_heads", "head_dim")}
        taken["safetensors"] = (*taken["requests"], *taken["model"])
        for word, names in {**taken, "dtype: fp8": ("dtype",)}.items():
            if word in axes.replace("kv_dtype", ""):
                usual = {name: value for name, value in usual.items() if name not in names}
        usual = {name: size for name, size in usual.items() if f" {name}:" not in f" {axes}"}
        own, impl = (f"{{mine: {entry}}}", "mine") if ":" in entry else ("{}", entry)
        listed = "".join(f"{name}: {value}, " for name, value in usual.items())
        path = tmp_path / "sweep.yaml"
        matrix = f"{{impl: {impl}, {listed}{axes}}}"
        path.write_text(f"device: {device}\nimplementations: {own}\nmatrix: {matrix}")
        jobs = load_sweep(path, has_gpu=HAS_GPU).jobs
        return [supervisor.measure(job, quick=True) for job in jobs]

    return measure


def failures(measurements):
    return [(each.status, each.reason) for each in measurements if each.status != "ok"]


def passes_of(axes):
    return axes if "page_size" in axes or "fp8" in axes else f"{axes}, pass: [forward, both]"


def test_every_feature_is_tried_here():
    tried = " ".join([*(axes for axes, _ in WORKLOADS), *MIXTURES, *FORWARD_MIXTURES])
    assert [name for name in FEATURES if f"{name}:" not in tried] == []


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("axes", [*dict(WORKLOADS), *MIXTURES, *FORWARD_MIXTURES])
def test_right_kernels_pass(measure, device, axes):
    axes = axes if axes in FORWARD_MIXTURES else passes_of(axes)
    for entry, dtype in (("'featured:attention'", "fp32"), ("naive", "bf16")):
        assert failures(measure(entry, axes, device, dtype)) == [], entry


@pytest.mark.parametrize(("axes", "mistake"), WORKLOADS)
def test_a_kernel_that_ignores_a_feature_is_wrong(in_process, axes, mistake):
    ignoring = f"{{call: 'featured:attention', kwargs: {{ignore: \"{mistake}\"}}}}"
    is_function = mistake.startswith(("takes", "swaps"))
    (measured,) = in_process(f"'featured:{mistake}'" if is_function else ignoring, axes)
    assert measured.status == "wrong", measured.reason


@pytest.mark.parametrize(
    "axes", ["window: 1", "mask: 'chunked:1'", "kv_len: 1", "scale: 1, kv_len: [2, 70]"]
)
def test_a_gradient_that_cancels_is_judged_by_its_terms(measure, axes):
    for dtype in ("bf16", "fp32"):
        assert failures(measure("sdpa", f"{axes}, causal: true, pass: both", dtype=dtype)) == []


@pytest.mark.parametrize("axis", ["mask", "score"])
def test_a_function_that_returns_nothing_is_named(in_process, axis):
    (measured,) = in_process("naive", f"{axis}: 'featured:returns_nothing'")
    assert f"the {axis} featured:returns_nothing must return a tensor" in measured.reason


def test_the_gradient_of_the_sinks_is_checked(in_process):
    (measured,) = in_process("'featured:has_no_gradient_for_sinks'", "sinks: true, pass: backward")
    assert measured.reason.startswith("dSinks is off by")


@pytest.fixture
def in_process(measure, supervisor, monkeypatch):
    """Keeps the worker after a wrong result: these kernels corrupt nothing, and a start is slow."""
    monkeypatch.setattr("attnbench.measure.supervisor.FAULTS", {"error", "timeout"})
    return measure


@pytest.mark.parametrize("axes", [axes for axes in dict(WORKLOADS) if "window" not in axes])
def test_a_kernel_that_lacks_a_feature_is_skipped_with_its_name(measure, axes):
    feature = axes.partition(":")[0]
    entries = ["{prepare: 'featured:prepare'}", "{call: 'featured:attention', supports: []}"]
    if feature != "head_dim_v":  # which has no keyword, so every signature takes it
        entries.append("'featured:plain'")
    if feature != "scale":
        entries.append("flash-v1")
    for entry in entries:
        (measured,) = measure(entry, axes)
        assert measured.status == "skipped"
        assert f"does not support {feature}" in measured.reason


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "axes",
    [
        "N: 9, softcap: 30, sinks: true, scale: 0.1, head_dim_v: 16",
        "N: 9, kv_dtype: fp8, latent: true, head_dim_v: 16",
        "requests: q9_q1s20, causal: true, sinks: true, pass: both",
        "requests: q9_q1s20, causal: true, page_size: 16",
    ],
)
def test_flash_is_given_each_feature_through_the_function_that_takes_it(measure, device, axes):
    assert failures(measure("flash", f"{axes}, heads: 2, kv_heads: 1", device)) == []


def test_a_window_skips_a_kernel_without_one(measure):
    layers = measure("'featured:scaled'", "model: gemma3-27b, tp: 16, N: 9, kv_len: 2000")
    assert {(each.status, each.reason) for each in layers} == {
        ("ok", None),
        ("skipped", "mine does not support window"),
    }
    (plain,) = measure("'featured:scaled'", "window: 8, causal: true")
    assert (plain.status, plain.reason) == ("skipped", "mine does not support window")


def test_prepare_gets_the_keywords_of_what_it_supports(measure):
    entry = "{prepare: 'featured:prepare', supports: [softcap, requests]}"
    assert failures(measure(entry, "softcap: 5, requests: q9_q3s20")) == []
    (measured,) = measure(entry, "softcap: 5, sinks: true")
    assert measured.reason == "mine does not support sinks"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "axes",
    [
        "kv_len: [50, 90], causal: true, scale: 0.1",
        "head_dim_v: 8, latent: [false, true]",
        "window: [9, 60], kv_len: [50, 200]",
        "mask: ['chunked:16', 'featured:dilated'], score: [null, alibi], causal: true",
    ],
)
def test_sdpa_runs_what_a_mask_or_a_bias_can_say(measure, device, axes):
    assert failures(measure("sdpa", passes_of(axes), device)) == []


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "axes",
    [
        "softcap: 30, sinks: true, scale: 0.1, head_dim_v: 16, window: 9, causal: true",
        "requests: q70_3q1s90_q9s5, causal: true, score: alibi, mask: 'featured:dilated'",
        "requests: [q70_3q1s90, 2q2s40_q2s99], page_size: 16, causal: true",
    ],
)
def test_flex_is_told_the_same_case(measure, device, axes):
    """On a CPU it runs uncompiled: what is tested is how the case is put to it."""
    supports = "supports: [scale, softcap, sinks, head_dim_v, requests, page_size, mask, score]"
    entry = f"{{prepare: 'flex_uncompiled:prepare', {supports}}}"
    assert failures(measure("flex" if device == "cuda" else entry, axes, device)) == []


def attention_calls():
    """By what the case should say of each: its shapes, and its options."""
    q, k, v = torch.randn(3, 2, 4, 12, 16)
    causal = torch.ones(12, 12, dtype=torch.bool).tril()
    gapped = causal & (torch.arange(12) != torch.tensor([12, 3]).view(2, 1, 1, 1))
    hiding = torch.zeros(12, 12).masked_fill(~causal.triu(-4), torch.finfo().min)
    layer = torch.nn.MultiheadAttention(64, 4, batch_first=True).eval()
    x = torch.randn(2, 12, 64)
    return {
        "fp32/B2-H4-N12-d16": lambda: layer(x, x, x, need_weights=False),
        "bf16/B2-H4-N12-d16/kv_heads=2/causal/+scale=0.5": torch.autocast("cpu")(
            lambda: sdpa(q, k[:, :2], v[:, :2], is_causal=True, scale=0.5, enable_gqa=True)
        ),
        "fp32/B1-H4-N5-d16/causal": lambda: sdpa(q[0, :, :5], k[0], v[0], None, 0.0, True),
        "fp32/B2-H4-N5-d16/kv_len=12/causal": lambda: sdpa(q[:, :, :5], k, v, causal[-5:]),
        "fp32/B2-H4-N12-d16/causal/window=5": lambda: sdpa(q, k, v, attn_mask=hiding),
        "fp32/B2-H4-N12-d16/causal/+mask=captured": lambda: sdpa(q, k, v, gapped),
        "fp32/B2-H4-N12-d16/kv_len=5/+mask=captured": lambda: sdpa(
            q, k[:, :, :5], v[:, :, :5], is_causal=True
        ),
        "fp32/B2-H4-N12-d16/+score=captured": lambda: sdpa(q, k, v, k[:1, :, :, :12]),
    }


def test_a_replay_computes_what_the_model_did(supervisor, tmp_path):
    calls, path = attention_calls(), tmp_path / "model.safetensors"
    with torch.no_grad(), attnbench.capture(path):
        outputs = [call() for call in calls.values()]
    jobs = one_off_sweep([("impl", "sdpa"), ("inputs", path)], has_gpu=False).jobs
    for number, (job, problem, output) in enumerate(zip(jobs, calls, outputs, strict=True)):
        own = job.case.problem.replace(f"/+inputs=model.safetensors#{number}", "")
        assert own == f"forward/{problem}"
        assert failures([supervisor.measure(job, quick=True)]) == []
        if number:  # the first one's output has been through a projection
            workload = Workload(SUBJECT, job)
            arguments = workload.draw(0, FEATURES["inputs"].timed_probe(job.case))
            torch.testing.assert_close(
                workload.prepare(arguments).forward().view_as(output), output
            )


def test_a_captures_options_and_its_batch_are_only_defaults(supervisor, tmp_path):
    path = tmp_path / "model.safetensors"
    with attnbench.capture(path, limit=1):
        for name, call in attention_calls().items():
            if "mask" in name:
                call()
    axes = {"impl": "sdpa", "inputs": path, "batch": 3, "dtype": "bf16", "mask": ["captured", None]}
    jobs = one_off_sweep(list(axes.items()), has_gpu=False).jobs
    stem = "forward/bf16/B3-H4-N12-d16/causal/+inputs=model.safetensors#0"
    assert [job.case.problem for job in jobs] == [f"{stem}/+mask=captured", stem]
    assert supervisor.measure(jobs[0], quick=True).seen.pairs == 4 * (78 + 69 + 78)


def test_a_capture_that_fails_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_text("old")
    with pytest.raises(attnbench.UsageError, match="nothing was captured"), attnbench.capture(path):
        torch.ones(1)
    with pytest.raises(ZeroDivisionError), attnbench.capture(path):
        sdpa(*torch.ones(3, 1, 1, 4, 8)), 1 / 0
    assert path.read_text() == "old"
    assert {each.name for each in tmp_path.iterdir()} == {
        path.name,
        "model-unfinished-1.safetensors",
    }


def test_a_cpu_has_a_sustained_time_and_no_energy(measure, monkeypatch):
    for name, seconds in (("HEAT_SECONDS", 0.01), ("LOOP_SECONDS", 0.05)):
        monkeypatch.setattr(f"attnbench.measure.supervisor.{name}", seconds)
    (measured,) = measure("sdpa", "timing: sustained")
    assert (measured.status, measured.timer, "joules" in measured.figures) == ("ok", "wall", False)


def test_a_captured_call_is_what_is_timed(measure, tmp_path):
    q, k, v = torch.randn(2, 4, 30, 16), torch.randn(2, 2, 40, 16), torch.randn(2, 2, 40, 8)
    calls = {"0.q": q, "0.k": k, "0.v": v, "1.q": q + 0, "1.k": k + 0, "1.v": 1000 * v}
    save_file(calls, tmp_path / "calls.safetensors")
    usual, large = measure("naive", "inputs: calls.safetensors, causal: true")
    assert large.figures["error"] / usual.figures["error"] == pytest.approx(1000, rel=0.3)
