"""A model's step and a capture's calls, added up. The times are made up, and the plans are real."""

import json
import sys

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import attnbench
from attnbench.core.results import Measurement
from attnbench.sweep.one_off import one_off_sweep
from runs.made_up import results
from support import Repo

MILLISECONDS = {"fla": 1, "flash": 2, "sdpa": 4, "naive": 10}
QWEN = {"model": "qwen3.5-35b", "impl": "flash,sdpa,fla,naive", "requests": "4q1s1k"}


def jobs_of(**axes):
    return one_off_sweep([*axes.items()], has_gpu=True).jobs


def run_of(jobs, failing=lambda job: False):
    def measurement(job):
        if failing(job):
            return Measurement(status="wrong", reason="it is off")
        return Measurement(status="ok", timer="cupti", samples=(MILLISECONDS[job.case.impl] / 1e3,))

    return results(*(job.result(measurement(job)) for job in jobs))


def lines_of(run):
    return [" ".join(line.split()) for line in repr(run).splitlines()]


def test_a_step_takes_each_kind_of_layer_at_its_fastest():
    run = run_of(jobs_of(**QWEN))
    assert lines_of(run)[-6:] == [
        "Attention in qwen3.5-35b: forward · bf16 · 4q1s1k · packed",
        "layers time share cache torch alone fastest in torch",
        "gated delta 30 30 ms 60% 252 MB 300 ms fla naive",  # 30 · 4 · 32 · 128² · 4 bytes
        "full 10 20 ms 40% 83.9 MB 40 ms flash sdpa",  # 10 · 4 · 1024 · 2 · 512 · 2 bytes
        "one step 50 ms 336 MB 340 ms 6.80× torch's speed",
        "Left out: vision (27 layers); multi-token prediction (1 layer).",
    ]
    (total,) = run.totals
    assert (total["model"], total["seconds"]) == ("qwen3.5-35b", pytest.approx(0.05))
    assert [(part["impl"], part["layers"]) for part in total["parts"]] == [
        ("fla", 30),
        ("flash", 10),
    ]
    assert total["left_out"][0] == {"name": "vision", "layers": 27}
    assert [row["layers"] for row in run.rows] == [30, 30, 10, 10, 10]


def test_workloads_that_share_a_case_each_get_their_total(tmp_path):
    jobs = jobs_of(**QWEN | {"requests": "4q1s1k,4q1s2k", "kv_dtype": "null,fp8"})
    assert [job.case.impl for job in jobs].count("fla") == 1
    run_of(jobs).to_json(tmp_path / "run.json")
    totals = attnbench.load(tmp_path / "run.json").totals
    assert [total["seconds"] for total in totals] == pytest.approx([0.05] * 4)
    caches = [total["parts"][1]["cache_bytes"] / (10 * 4 * 2 * 512) for total in totals]
    assert sorted(caches) == [1024, 2048, 2048, 4096]


@pytest.mark.parametrize(
    ("axes", "failing"),
    [
        ({"impl": "flash,sdpa"}, lambda job: False),
        ({"exclude": "{op: gated-delta}"}, lambda job: False),
        ({}, lambda job: job.case.op == "gated-delta"),
    ],
)
def test_there_is_no_total_without_every_kind_of_layer(axes, failing):
    run = run_of(jobs_of(**QWEN | axes), failing)
    assert (run.totals[0]["seconds"], run.totals[0]["torch_seconds"]) == (None, None)
    assert "No total, as nothing was timed for: gated delta." in repr(run)


def test_a_total_says_when_a_rival_failed():
    lines = lines_of(run_of(jobs_of(**QWEN), lambda job: job.case.impl == "fla"))
    assert lines[-3].startswith("one step 320 ms")
    assert lines[-2] == "These failed, and might have been faster: fla."


def test_a_shard_says_that_its_total_may_lack_the_fastest():
    whole = run_of(jobs_of(**QWEN))
    warning = "This is part 1/2, so the fastest implementation may be in another."
    assert warning in lines_of(attnbench.Results(whole._document | {"shard": "1/2"}))
    assert "This is part" not in repr(whole)


def test_a_mean_weights_each_case_by_its_layers():
    def measurement(job):
        is_quick = job.case.impl == "flash" and job.case.window
        return Measurement(status="ok", timer="cupti", samples=(1 / 64 if is_quick else 1,))

    jobs = jobs_of(model="gemma4-31b", impl="flash,sdpa", N="4k")  # 50 layers of 60 slide
    run = results(*(job.result(measurement(job)) for job in jobs))
    assert "flash 32.00× over sdpa, on 2 problems, weighted by layers" in lines_of(run)


def test_a_users_kernel_meets_only_the_layers_of_the_sweeps_operator():
    for axes, ops in [({}, ["softmax"]), ({"op": "gated-delta"}, ["gated-delta"])]:
        jobs = jobs_of(model="qwen3.5-35b", impl="mine:f", N="8", **axes)
        assert [job.case.op for job in jobs] == ops
    with pytest.raises(attnbench.UsageError, match="no layer for fla"):
        jobs_of(model="llama3-8b", impl="sdpa,fla", N="8")


def test_shared_caches_count_once_and_tp_divides_them(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps({"model_type": "gemma3n_text"}))
    (total,) = run_of(jobs_of(model=tmp_path / "m.json", impl="sdpa", N="1k", tp="2")).totals
    assert [part["layers"] for part in total["parts"]] == [28, 7]
    assert total["cache_bytes"] == (16 * 512 + 4 * 1024) * 512 * 2


@pytest.mark.parametrize(
    ("axes", "tokens"),
    [
        ({"model": "llama3-8b", "shared_prefix": 192}, [192 + 4 * 64]),
        ({"model": "gpt-oss-120b", "shared_prefix": 192}, [64 + 4 * 64, 192 + 4 * 64]),
        ({"model": "llama3-8b", "window": 32}, [4 * 32]),
    ],
)
def test_the_cache_follows_the_axes_that_a_sweep_adds(axes, tokens):
    jobs = jobs_of(impl="flash", requests="4q1s256", page_size=16, **axes)
    a_token = 2 * 2 * jobs[0].case.kv_heads * jobs[0].case.head_dim
    parts = run_of(jobs).totals[0]["parts"]
    assert [part["cache_bytes"] / (part["layers"] * a_token) for part in parts] == tokens


def test_two_configs_of_one_name_have_a_total_each(tmp_path):
    for heads in (2, 4):
        config = {"model_type": "llama", "num_attention_heads": heads, "num_key_value_heads": 1}
        Repo(tmp_path).write({f"{heads}/m.json": json.dumps(config | {"head_dim": 8})})
    jobs = jobs_of(model=[*tmp_path.glob("*/m.json")], impl="sdpa", N="8")
    assert len(run_of(jobs).totals) == 2


@pytest.mark.parametrize("key", ["num_nextn_predict_layers", "num_mtp_layers", "num_mtp_modules"])
def test_layers_that_predict_further_tokens_are_named_once(key, tmp_path):
    config = {"model_type": "llama", "num_nextn_predict_layers": None, "num_mtp_modules": 2, key: 2}
    (tmp_path / "m.json").write_text(json.dumps(config))
    (total,) = run_of(jobs_of(model=tmp_path / "m.json", impl="sdpa", N="8")).totals
    assert total["left_out"] == [{"name": "multi-token prediction", "layers": 2}]


def test_a_config_with_no_number_of_layers_says_why_it_has_no_total(tmp_path, capsys):
    text = {"model_type": "phi", "num_attention_heads": 2, "hidden_size": 16}
    (tmp_path / "m.json").write_text(json.dumps({"model_type": "llava", "text_config": text}))
    assert not run_of(jobs_of(model=tmp_path / "m.json", impl="sdpa", N="8")).totals
    assert capsys.readouterr().err == (
        "attnbench: m: its config has no num_hidden_layers, so there is no total; "
        "left out: vision\n"
    )


def test_plan_names_what_it_leaves_out(tmp_path):
    words = ["plan", "model=deepseek-v3.2", "N=1k", "pass=both", "impl=sdpa"]
    assert (
        "indexer has no backward pass (61 layers)" in Repo(tmp_path).run("attnbench", *words).stdout
    )
    words = ["plan", "model=qwen3.5-35b", "N=1k", "impl=sdpa", "--json"]
    document = json.loads(Repo(tmp_path).run("attnbench", *words).stdout)
    assert [case["layers"] for case in document["cases"]] == [10]
    assert document["models"][0]["without_a_case"] == [{"name": "gated delta", "layers": 30}]


def test_a_name_on_the_hub_is_read_from_its_cache(tmp_path, monkeypatch):
    settings = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(settings, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(settings, "HF_HUB_OFFLINE", True)
    files = {"refs/main": "0" * 40, f"snapshots/{'0' * 40}/config.json": '{"model_type": "llama"}'}
    for name, text in files.items():
        (path := tmp_path / "models--org--tiny" / name).parent.mkdir(parents=True)
        path.write_text(text)
    (job,) = jobs_of(model="org/tiny", impl="sdpa", N="8")
    assert (job.case.model, job.layers) == ("tiny", 32)
    with pytest.raises(attnbench.UsageError, match=r"the Hub gave no config\.json"):
        jobs_of(model="org/other", impl="sdpa", N="8")
    with pytest.raises(attnbench.UsageError, match="no preset and no file"):
        jobs_of(model="org/config.json", impl="sdpa", N="8")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local").mkdir()
    with pytest.raises(attnbench.UsageError, match=r"^model=local/x: local/x .* local is a folder"):
        jobs_of(model="local/x", impl="sdpa", N="8")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(attnbench.UsageError, match="pip install huggingface_hub"):
        jobs_of(model="org/tiny", impl="sdpa", N="8")


@pytest.fixture
def calls(tmp_path):
    with attnbench.capture(tmp_path / "calls.safetensors"):
        for queries, keys in [(9, 9)] * 2 + [(1, 10), (1, 10), (1, 11), (1, 11)]:
            sdpa(torch.randn(1, 2, queries, 8), *torch.randn(2, 1, 2, keys, 8))
    return tmp_path / "calls.safetensors"


def test_a_capture_has_a_total_for_each_value_of_an_axis(calls):
    lines = lines_of(run_of(jobs_of(inputs=calls, impl="sdpa", dtype="bf16,fp16", batch="1,2")))
    assert [line for line in lines if line.startswith("all ")] == ["all 6 24 ms 24 ms sdpa"] * 4
    assert "Attention in calls.safetensors · fp16 · batch 2" in lines
    lone = run_of(jobs_of(inputs=f"{calls}#5", impl="sdpa", dtype="bf16,fp16"))
    assert "Attention in" not in repr(lone)


def test_the_totals_of_a_padded_capture_say_which_batch_they_are_of(tmp_path):
    with attnbench.capture(path := tmp_path / "c.safetensors"):
        for queries in (4, 1):
            shown = torch.tensor([[0, 1, 1, 1], [1, 1, 1, 1]]).bool()[:, None, None]
            sdpa(torch.randn(2, 2, queries, 8), *torch.randn(2, 2, 2, 4, 8), shown)
    lines = lines_of(run_of(jobs_of(inputs=path, impl="sdpa", batch="2,3")))
    assert "Attention in c.safetensors · q3_q4_q3" in lines


def test_two_captures_of_one_name_have_a_total_each(calls):
    with attnbench.capture(other := calls.parent / "other" / calls.name):
        for _ in range(2):
            sdpa(*torch.randn(3, 1, 2, 9, 8))
    lines = lines_of(run_of(jobs_of(inputs=[calls, other], impl="sdpa")))
    assert lines[-3::2] == [f"Attention in {other}", "prefill 2 8 ms 8 ms sdpa"]


def test_a_captures_calls_are_summed_by_phase(calls):
    jobs = jobs_of(inputs=calls, impl="flash,sdpa")
    lines = lines_of(run_of(jobs, lambda job: job.case.impl == "flash" and job.case.kv_len == 11))
    assert lines[2].startswith(
        "calls.safetensors, prefill, the sum of 2 calls: forward · fp32 · N=9"
    )
    assert lines[3].startswith("flash – 4 ms 2.00×")
    assert lines[6] == "flash wrong: 2 of 4 calls; it is off"
    assert lines[-3:] == [
        "prefill 2 4 ms 8 ms flash",
        "decoding 4 16 ms 16 ms sdpa",
        "all 6 20 ms 24 ms flash; sdpa",
    ]
