from pathlib import Path

import pytest

from attnbench.core.implementation import Implementation

WHOLE = Path(__file__).with_name("whole.yaml").read_text()
SMALL = "impl: flash, seq_len: 128, head_dim: 64"


def test_every_key_reaches_the_sweep(load):
    sweep = load(WHOLE)
    assert len(sweep.jobs) == 24 - 2 + 2
    assert {(job.sweep, job.timeout, job.case.device) for job in sweep.jobs} == {
        ("sweep", 90, "cuda")
    }
    assert sweep.implementations["mine"] == Implementation(call="mypkg.attention:forward")
    assert sweep.jobs[-1].implementation == Implementation(
        prepare="mypkg.bench:paged",
        layout="bshd",
        knobs=("block_m", "page_size"),
        kwargs={"num_splits": 4},
        tolerance=8,
    )
    assert sweep.jobs[-1].case.id == (
        "paged/forward/bf16/B4096-H32-N1-d64/kv_heads=8/kv_len=8192/causal/window=256"
        "/block_m=128/page_size=16"
    )
    assert (sweep.gate.enabled, sweep.gate.threshold) == (True, 0.03)
    [accept] = sweep.gate.accept
    assert (accept.metric, accept.up_to, accept.reason) == ("time", 0.08, "safer softmax")
    assert {job.case.impl for job in sweep.jobs if accept.match.matches(job.case)} == {"flash"}


@pytest.mark.parametrize(
    ("device", "has_gpu", "expected"),
    [
        ("", False, ("cuda", "bf16", 0.02)),
        ("device: cpu", True, ("cpu", "fp32", 0.10)),
        ("device: any", True, ("cuda", "bf16", 0.02)),
        ("device: any", False, ("cpu", "fp32", 0.10)),
    ],
)
def test_defaults_follow_the_device(load, device, has_gpu, expected):
    sweep = load(f"{device}\nmatrix: {{{SMALL}}}", has_gpu=has_gpu)
    [job] = sweep.jobs
    assert (sweep.device, job.case.dtype, sweep.gate.threshold) == expected
    assert (job.case.batch, job.case.heads, job.timeout, sweep.gate.enabled) == (1, 8, 60, True)


def test_tokens_and_hidden_give_at_least_one(ids):
    assert ids("impl: flash, N: [1k, 8k], d: 256, tokens: 4k, hidden: 128") == [
        "flash/forward/bf16/B4-H1-N1024-d256",
        "flash/forward/bf16/B1-H1-N8192-d256",
    ]


def test_a_knob_multiplies_only_those_that_declare_it(ids):
    assert ids("impl: [flash, sdpa], N: 8, d: 16, block_m: [null, 64]") == [
        "flash/forward/bf16/B1-H8-N8-d16",
        "flash/forward/bf16/B1-H8-N8-d16/block_m=64",
        "sdpa/forward/bf16/B1-H8-N8-d16",
    ]


def test_knobs_keep_their_type_and_the_spelling_of_the_argument(load):
    sweep = load("""
        implementations:
          mine: {call: "a:b", knobs: BLOCK_M, kwargs: {Mode: "4", on: yes, sizes: [1, 2.5, ~]}}
        matrix:
          {impl: mine, N: 8, d: 16, block_m: [0, -1, "2", 4k, 0.5, no, "no", auto, 3],
           exclude: {Block_M: 3}}
        gate:
          accept: {match: {block_m: auto}, up_to: 1%, reason: why}
    """)
    knobs = [job.case.knobs for job in sweep.jobs]
    expected = [0, -1, 2, 4096, 0.5, False, "no", "auto"]
    assert repr(knobs) == repr([(("BLOCK_M", value),) for value in expected])
    assert sweep.jobs[0].implementation.kwargs == {"Mode": "4", "on": True, "sizes": [1, 2.5, None]}
    assert [job for job in sweep.jobs if sweep.gate.accept[0].match.matches(job.case)] == [
        sweep.jobs[-1]
    ]


def test_include_comes_after_exclude_inherits_and_joins_its_peers(ids):
    assert ids(
        "impl: sdpa, N: [8, 16], d: 16, tokens: 32, causal: [no, yes], exclude: {N: 16},"
        "include: [{impl: naive, N: 8}, {N: 16, batch: 5, causal: no}, {N: 8}]"
    ) == [
        "sdpa/forward/bf16/B4-H8-N8-d16",
        "naive/forward/bf16/B4-H8-N8-d16",
        "sdpa/forward/bf16/B4-H8-N8-d16/causal",
        "naive/forward/bf16/B4-H8-N8-d16/causal",
        "sdpa/forward/bf16/B5-H8-N16-d16",
    ]


def test_a_matrix_may_leave_a_required_axis_to_its_includes(ids):
    assert ids("impl: sdpa, d: 16, include: [{N: 1, kv_len: 64}]") == [
        "sdpa/forward/bf16/B1-H8-N1-d16/kv_len=64"
    ]


@pytest.mark.parametrize("exclude", ["{tokens: 16}", "{batch: 2}", "{batch: [2, 3], d: 16}"])
def test_exclude_matches_given_and_resolved_values(ids, exclude):
    assert ids(f"impl: sdpa, N: 8, d: 16, tokens: [8, 16], exclude: {exclude}") == [
        "sdpa/forward/bf16/B1-H8-N8-d16"
    ]


def test_impossible_cases_may_be_excluded(ids):
    found = ids(f"{SMALL}, causal: [no, yes], window: [~, 8], exclude: {{causal: no, window: 8}}")
    assert [case_id.partition("d64")[2] for case_id in found] == ["", "/causal", "/causal/window=8"]


def test_a_users_name_wins_over_a_built_in_one(load):
    [job] = load(f"implementations: {{flash: 'a:b'}}\nmatrix: {{{SMALL}}}").jobs
    assert job.implementation == Implementation(call="a:b")


def test_a_removal_may_name_what_is_gone(load):
    accept = "{match: {impl: old, old_knob: 4}, metric: removed, reason: replaced}"
    [entry] = load(f"matrix: {{{SMALL}}}\ngate: {{accept: [{accept}]}}").gate.accept
    assert (entry.match.axes, entry.up_to) == ({"impl": ("old",), "old_knob": (4,)}, None)


class TestHistoryContinues:
    """History is kept by id, so an id must outlive edits to its sweep."""

    def test_lists_and_keys_are_reordered(self, ids):
        before = ids("impl: [flash, sdpa], N: [1k, 4k], d: 64, block_m: [64, 128], block_n: 32")
        after = ids("block_n: 32, block_m: [128, 64], d: 64, N: [4k, 1k], impl: [sdpa, flash]")
        assert before != after
        assert sorted(before) == sorted(after)

    @pytest.mark.parametrize(
        "added",
        [
            "causal: [false, true]",
            "kv_heads: [8, 2]",
            "kv_len: [128, 4k]",
            "pass: [forward, backward]",
            "dtype: [fp16, bf16]",
            "batch: [1, 2]",
            "tokens: [128, 256]",
            "block_m: [null, 64]",
            "include: {causal: true, window: 32}",
        ],
    )
    def test_an_axis_is_added(self, ids, added):
        assert set(ids(SMALL)) < set(ids(f"{SMALL}, {added}"))
