"""`top_k`: how the keys are drawn and counted, and that only a right kernel gets a time."""

import pytest

from attnbench.operators import DEFAULT_OPERATOR
from attnbench.operators.softmax.cost import count_seen, visible_keys
from attnbench.operators.softmax.features import FEATURES
from attnbench.operators.softmax.inputs import Inputs
from attnbench.operators.softmax.visibility import evaluate_seen
from attnbench.sweep.points import expand_point

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
HEADS = "heads: 4, kv_heads: 2, d: 32, dtype: bf16"


def inputs_of(is_scattered=False, **axes):
    point = {"heads": 1, "head_dim": 2, "causal": True, **axes}
    ((point, _),) = expand_point(DEFAULT_OPERATOR, point)
    case = DEFAULT_OPERATOR.make_case(point, "cpu", "any", {})
    scatter, _ = FEATURES["top_k"].probes(case)
    return Inputs(case, 0, None, scatter if is_scattered else None)


@pytest.mark.parametrize("is_scattered", [False, True])
@pytest.mark.parametrize(
    "band", [{}, {"causal": False}, {"window": 21}, {"window": 3, "causal": False}]
)
def test_a_query_gets_distinct_keys_that_it_may_see_and_then_unused_slots(band, is_scattered):
    # A prefill, decoding with more and with fewer keys than slots, and queries that see no key.
    inputs = inputs_of(is_scattered, requests="q70_2q1s90_q2s5_q9s4", top_k=8, **band)
    case, lists = inputs.case, iter(inputs.extras["indices"].tolist())
    for run in case.runs:
        for row in [*range(run.queries)] * run.requests:
            chosen, allowed = next(lists), visible_keys(case, run, row)
            used = min(len(allowed), 8)
            assert len(set(chosen[:used]) & set(allowed)) == used
            assert chosen[used:] == [-1] * (8 - used)
    assert count_seen(case).pairs == evaluate_seen(inputs).pairs


def test_neighbours_share_most_keys_and_distant_queries_few():
    rows = [*map(set, inputs_of(seq_len=200, kv_len=8192, top_k=256).extras["indices"].tolist())]
    assert 0.88 < sum(len(rows[i] & rows[i + 1]) for i in range(199)) / 199 / 256 < 0.92
    assert len(rows[0] & rows[-1]) / 256 < 0.1


@pytest.mark.parametrize(
    ("requests", "error"), [("8q1s4k", 0), ("8q4s4k", 0.02), ("q100s4k", 0.02), ("q2k", 0.02)]
)
def test_bytes_count_the_keys_that_some_query_chose(requests, error):
    inputs = inputs_of(requests=requests, top_k=256)
    assert count_seen(inputs.case).keys == pytest.approx(evaluate_seen(inputs).keys, rel=error)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "axes",
    [
        "N: 40, batch: 2, causal: [false, true], pass: both",
        "requests: q40_2q1s90_q9s5, causal: true, latent: true, head_dim_v: 8, pass: both",
        "requests: q20s40_q1s90, causal: true, window: 30, page_size: 16, scale: 0.1",
    ],
)
def test_right_kernels_pass(measure, device, axes):
    for impl in ("sparse:attention", "sdpa"):
        for measured in measure(impl, f"{HEADS}, top_k: 12, {axes}", device):
            assert (measured.status, measured.reason) == ("ok", None), impl


@pytest.mark.parametrize(
    ("mistake", "axes"),
    [
        ("drops_the_last_slot", "N: 1, kv_len: 4k, top_k: 2k"),
        ("takes_unused_for_the_first_key", "N: 1, kv_len: 500, top_k: 512"),
        ("shares_a_neighbours_keys", "N: 4, kv_len: 4k, top_k: 2k"),
        ("sees_every_key", "N: 1, kv_len: 2049, top_k: 2k"),
        ("always_adds_the_first_key", "N: 1, batch: 4, kv_len: 16k, top_k: 1k"),
        ("counts_from_the_batchs_start", "requests: q9_q1s90, top_k: 16"),
    ],
)
def test_a_subtly_wrong_kernel_gets_no_time(measure, mistake, axes):
    axes = f"{HEADS}, causal: true, {axes}"
    (right,), (wrong,) = (measure("sparse:attention", axes, mistake=x) for x in (None, mistake))
    assert right.status == "ok", right.reason
    assert (wrong.status, wrong.seconds) == ("wrong", None)
