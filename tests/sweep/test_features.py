"""The features' axes as sweeps write them."""

import json
import re

import pytest
import torch
from safetensors.torch import save_file

from attnbench.core.errors import UsageError
from attnbench.store.files import read_records
from history.made_up import outcome, record

DENSE = "impl: naive, N: 64, d: 16"
STEM = "naive/forward/bf16/B1-H8-N64-d16"


def test_a_feature_enters_an_id_only_when_it_changes_something(ids):
    off = "softcap: null, sinks: false, inputs: normal, head_dim_v: 16, scale: 0.25, kv_dtype: bf16"
    assert ids(f"{DENSE}, {off}, mask: none, page_size: off") == [STEM]
    assert ids(f"{DENSE}, softcap: [30, 30.0], sinks: yes, mask: 'Chunked:1k'") == [
        f"{STEM}/+mask=chunked:1024/+sinks/+softcap=30"
    ]


def test_a_batch_has_one_id_however_it_is_written(ids, tmp_path):
    (tmp_path / "lengths.csv").write_text("queries,keys\n2048,2048\n2k,2k\n1,4096\n")
    found = ids("impl: naive, d: 16, requests: [2q2k_q1s4k, q2048_Q2ks2k_1q1s4096, lengths.csv]")
    assert found == ["naive/forward/bf16/B3-H8-N2048-d16/kv_len=4096/+requests=2q2k_q1s4k"]


@pytest.mark.parametrize(
    ("content", "notation"),
    [
        ("\ufeff7\r\n\r\n7\r\n# a comment\r\n9", "2q7_q9"),
        ("length\n7\n9\n", "q7_q9"),
        ("512\n1,024\n", "q512_q1k"),  # one column, so the comma can only group digits
        ("1 9000\n1   9000\n5 5\n", "2q1s9000_q5"),
        ("1\t900\n3\t3\n", "q1s900_q3"),
        ('"KV len";"id";"Q len";\n"4,096";a;1;\n;;;\n8;b;2;\n', "q1s4k_q2s8"),
        ("query_len,seq_len\n1,4096\n", "q1s4k"),  # as vLLM names them
        ("seq_len,kv_lens\n1,4096\n", "q1s4k"),
        ("q_len k_len\n1 900\n", "q1s900"),
        ("prompt length\n7\n", "q7"),
        ("count,queries\n32,7\n", "32q7"),
        ("Monday's trace,\n,\nqueries,keys\n1,900\n", "q1s900"),
        ("1.000000000000000000e+00 4.096000000000000000e+03\n", "q1s4k"),  # np.savetxt
        ("# keys,queries\n900,1\n", "q1s900"),  # with its `header`
        ("# the keys of each\n900\n", "q900"),
        (",queries,keys\n0,1.0,900.0\n1,5.0,5.0\n", "q1s900_q5"),  # pandas
        (",0\n0,7\n1,9\n", "q7_q9"),
    ],
)
def test_a_file_of_lengths_is_read_as_people_save_it(load, tmp_path, content, notation):
    (tmp_path / "l.txt").write_text(content)
    (job,) = load("matrix: {impl: naive, d: 16, requests: l.txt}").jobs
    assert job.case.requests == notation


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("16,384\n32,768\n", "l.txt:1: is 16,384 one number or two"),
        ("1,9000\n5\n", "l.txt:2: 1 columns, where line 1 has 2"),
        ("prompt,output\n5,9\n", "l.txt:1: expected a column of queries"),
        ("5\n0\n", "l.txt:2: '0' is out of range"),
        ("queries,context_len\n1,9\n", "l.txt:1: is the column 'context_len' the keys"),
        ("keys\n9\n", "l.txt:1: expected a column of queries"),
        ("nan\n5\n", "l.txt:1: 'nan' is not a whole number"),
        ("5\n#N/A\n", "l.txt:2: '#N/A' is not a whole number"),
        ('queries\n5\n""\n', "l.txt:3: "),
        ("5\n7.5\n", "l.txt:2: '7.5' is not a whole number"),
        ("id,queries\na,5\nTotal,5\n", "l.txt:3: this row sums up"),
        ('queries,id\n5,"a\n6,b\n', "l.txt:3: check the quotes"),
        pytest.param("x\n" * 99_999, "l.txt:65637: a batch has at most 65,536", id="too long"),
        ("", "a batch needs a request"),
    ],
)
def test_a_doubtful_file_of_lengths_is_refused(load, tmp_path, content, message):
    (tmp_path / "l.txt").write_text(content)
    with pytest.raises(UsageError, match=message):
        load("matrix: {impl: naive, d: 16, requests: l.txt}")


def test_a_column_that_is_not_read_is_named(load, tmp_path, capsys):
    (tmp_path / "l.txt").write_text("queries\tkeys\tarrival\n1\t900\t0.5\n", encoding="utf-16")
    (job,) = load("matrix: {impl: naive, d: 16, requests: l.txt}").jobs
    assert job.case.requests == "q1s900"
    assert "l.txt: these columns are not read: 'arrival'" in capsys.readouterr().err


def test_files_of_one_name_give_a_case_each(ids, tmp_path):
    for folder, size in (("a", 16), ("b", 32)):
        (tmp_path / folder / "m").mkdir(parents=True)
        (tmp_path / folder / "l.csv").write_text("\n".join(map(str, range(size, 99))))
        config = f'{{"model_type": "llama", "num_attention_heads": 2, "head_dim": {size}}}'
        (tmp_path / folder / "m" / "config.json").write_text(config)
    assert len(set(ids("impl: naive, requests: [a/l.csv, b/l.csv], model: [a/m, b/m]"))) == 4


def test_a_draw_depends_on_its_seed_alone(load):
    def drawn(draw):
        return load(f"matrix: {{impl: naive, d: 16, requests: {{{draw}}}}}").jobs[0].case

    assert drawn("draw: lognormal, count: 4, median: 100").requests == "q275_q201_q82_q52"
    assert (
        drawn("draw: uniform, count: 2, min: 5, max: 9, queries: 1, seed: 1").requests
        == "q1s5_q1s9"
    )
    many = drawn("draw: lognormal, count: 999, median: 100, sigma: 2, min: 20, max: 900")
    assert re.fullmatch(r".*/\+requests=\w{8}", many.id)
    assert many.title().endswith("999 requests of 20 to 900 keys")
    assert sorted(run.keys for run in many.runs for _ in range(run.requests))[499] in range(85, 115)


def test_a_model_gives_a_case_for_each_kind_of_layer(ids):
    assert ids("impl: naive, model: GPT-OSS-120B, N: 1k, tp: 4") == [
        f"naive/forward/bf16/B1-H16-N1024-d64/kv_heads=2/causal{window}/+model=gpt-oss-120b/+sinks/+tp=4"
        for window in ("/window=128", "")
    ]


def test_deepseek_decodes_from_its_latent_cache(load):
    jobs = load("matrix: {impl: naive, model: deepseek-v3, requests: [q4k, 8q2s4k]}").jobs
    assert [(job.case.head_dim, job.case.head_dim_v, job.case.latent) for job in jobs] == [
        (192, 128, False),
        (576, 512, True),
    ]


def test_a_config_is_found_beside_the_sweep(load, tmp_path):
    config = {"model_type": "llama", "num_attention_heads": 4, "hidden_size": 256}
    (tmp_path / "tiny.json").write_text(json.dumps(config))
    (job,) = load("matrix: {impl: naive, model: tiny.json, N: 8, softcap: 9}").jobs
    assert job.case.id == "naive/forward/bf16/B1-H4-N8-d64/causal/+model=tiny/+softcap=9"


def test_an_include_replaces_what_its_features_stand_for(ids):
    found = ids(f"{DENSE}, tokens: 1k, include: [{{requests: 2q3}}, {{model: flux}}]")
    assert found[1:] == [
        "naive/forward/bf16/B2-H8-N3-d16/+requests=2q3",
        "naive/forward/bf16/B16-H24-N64-d128/+model=flux",
    ]


def test_what_a_model_sets_cannot_be_switched_off(ids):
    with pytest.raises(UsageError, match="model sets softcap to 50"):
        ids("impl: naive, N: 8, model: gemma2-27b, softcap: [null, 50]")


def test_a_refused_combination_can_be_excluded(ids):
    sweep = "impl: naive, N: 8, model: [flux, llama3-8b], tp: [1, 16]"
    assert len(ids(f"{sweep}, exclude: {{model: flux, tp: 16}}")) == 3
    assert ids(f"{DENSE}, sinks: [false, true], exclude: {{sinks: false}}") == [f"{STEM}/+sinks"]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ("pass: backward\n  page_size: 16", "6: a paged cache has no backward pass"),
        ("pass: both\n  dtype: fp8", "6: FP8 has no backward pass"),
        ("kv_dtype: fp16", "5: kv_dtype is either fp8 or the same as dtype"),
        ("latent: true\n  head_dim_v: 32", "5: a latent V is part of K"),
        ("causal: true\n  mask: prefix-lm:8", "6: prefix-lm is causal after its prefix"),
        ("requests: 2q9", "3: requests sets seq_len to 9"),
        ("model: flux", "4: model sets head_dim to 128"),
        ("tp: 2", "5: tp divides a model's heads, so it needs `model`"),
        ("softcap: -1", "5: softcap: '-1' is not a number above 0"),
        ("softcap: 0", "5: softcap: '0' is not a number above 0: `null` leaves it out"),
        ("requests: {draw: normal}", "5: requests: unknown distribution 'normal': use one of"),
        ("requests: 2q2k_1x4k", "5: requests: '1x4k' is not a count, q and s"),
        ("requests: {draw: lognormal}", "5: requests: a draw needs count and median"),
        ("mask: sliding:8", "5: mask: unknown mask 'sliding:8'"),
        ("score: rope", "5: score: unknown score 'rope'"),
        ("inputs: gone.safetensors", "5: inputs: no file 'gone.safetensors'"),
    ],
)
def test_what_makes_no_sense_is_refused_with_its_line(load, axes, message):
    with pytest.raises(UsageError, match=re.escape(f"sweep.yaml:{message}")):
        load(f"matrix:\n  impl: naive\n  N: 64\n  d: 16\n  {axes}\n")


@pytest.mark.parametrize(
    ("axis", "meant"),
    [
        ("head_dim_qk: 8", None),
        ("window_left: 8", None),
        ("dtype: fp4", None),
        ("dtype: int8", None),
        ("kv_dtype: fp8_e5m2", None),
        ("model: llama3-405b", None),
        ("model: deepseek-v4", None),
        ("model: gemma3-4b", None),
        ("block_k: 8", None),
        ("soft_cap: 8", "softcap"),
        ("pagesize: 8", "page_size"),
        ("sink: true", "sinks"),
        ("model: lama3-8b", "llama3-8b"),
    ],
)
def test_only_a_slip_is_corrected_and_never_another_workload(ids, axis, meant):
    with pytest.raises(UsageError) as refusal:
        ids(f"{DENSE}, {axis}")
    assert re.findall(r"did you mean '(.*)'", str(refusal.value)) == ([meant] if meant else [])


def test_a_knob_hides_a_feature_only_if_its_implementation_is_listed(load):
    def cases(impl):
        entry = "implementations: {mine: {call: 'm:f', knobs: softcap}}"
        return [
            job.case
            for job in load(f"{entry}\nmatrix: {{impl: {impl}, N: 8, d: 8, softcap: 3}}").jobs
        ]

    assert [(case.knobs, case.softcap) for case in cases("[mine, naive]")] == [
        ((("softcap", 3),), None),
        ((), None),
    ]
    assert cases("naive")[0].softcap == 3


def test_the_baseline_is_one_of_the_sweeps_implementations(load):
    assert load(f"baseline: Naive\nmatrix: {{{DENSE}}}").baseline == "naive"
    with pytest.raises(UsageError, match="1: baseline must be one of the matrix's"):
        load(f"baseline: fa3\nmatrix: {{{DENSE}}}")


def test_a_captured_file_gives_the_shapes(ids, tmp_path):
    tensors = {"a.q": (2, 4, 9, 16), "a.k": (2, 1, 30, 16), "a.v": (2, 1, 30, 16)}
    save_file(
        {name: torch.zeros(shape) for name, shape in tensors.items()}, tmp_path / "c.safetensors"
    )
    assert ids("impl: naive, inputs: c.safetensors") == [
        "naive/forward/bf16/B2-H4-N9-d16/kv_heads=1/kv_len=30/+inputs=c.safetensors#a"
    ]
    with pytest.raises(UsageError, match="it has no call 'b', only 'a'"):
        ids("impl: naive, inputs: 'c.safetensors#b'")
    (tmp_path / "c.safetensors").write_text("not tensors")
    with pytest.raises(UsageError, match="not a safetensors file"):
        ids("impl: naive, inputs: c.safetensors")


def test_records_keep_the_resolved_axes_even_of_a_later_release(load, tmp_path):
    draw = "requests: {draw: uniform, count: 50, max: 99}"
    (job,) = load(
        f"matrix: {{impl: flash, model: gemma2-27b, {draw}, exclude: {{window: 4k}}}}"
    ).jobs
    later = {"features": (*job.case.features, ("tomorrow", 3))}
    cases = [{name: value for name, value in vars(job.case).items() if name != "impl"}, later]
    written = [outcome(1e-3, case=case) for case in cases]
    stored = read_records([record(tmp_path, 0, *written).path], pytest.fail)
    assert [one.case for one in stored.results.values()] == [one.case for one in written]
