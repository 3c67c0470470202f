"""`op: indexer`: only a right kernel gets a time, whatever it leaves in the hidden logits."""

import pytest
import torch

from attnbench.operators import OPERATORS
from attnbench.operators.indexer import reference, ruler
from attnbench.sweep.points import expand_point

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
OPERATOR, LOGITS = OPERATORS["indexer"], ruler.Logits()
SHAPE = "op: indexer, heads: 64, d: 32"


def test_in_small_parts_every_logit_is_still_judged_against_its_own_value(monkeypatch):
    ((point, _),) = expand_point(OPERATOR, {"requests": "3q9s20_2q1s30", "head_dim": 4})
    case = OPERATOR.make_case(point, "cpu", "any", {})
    inputs = LOGITS.inputs(case)
    whole = LOGITS.reference(**inputs)
    monkeypatch.setattr(ruler, "VALUES_AT_ONCE", 90)
    monkeypatch.setattr(reference, "SCORES_AT_ONCE", 500)
    pairs = 0
    for part in LOGITS.parts(case, inputs, True):
        own = LOGITS.reference(**part.inputs)
        seen = torch.ones_like(own, dtype=torch.bool).tril(own.shape[2] - own.shape[1])
        torch.testing.assert_close(own[seen], part.cut("output", whole)[seen])
        pairs += int(seen.sum())
    assert pairs == 3 * sum(range(12, 21)) + 2 * 30
    assert OPERATOR.flops(case) == pairs * 8 * 2 * 4
    given = sum(inputs[name].nbytes for name in ("q", "k", "weights"))
    assert OPERATOR.least_bytes(case) == given + 4 * pairs


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("impl", ["logits:index", "naive"])
@pytest.mark.parametrize(
    "axes",
    [
        "N: [1, 9, 40], kv_len: 40, batch: 2",
        "requests: q9_2q1s70, dtype: [fp8, bf16, fp32]",
        "requests: [q9_2q1s70_q2, 2q30s41], pool: 4",
    ],
)
def test_right_kernels_pass(measure, device, impl, axes):
    for measured in measure(impl, f"{SHAPE}, {axes}", device):
        assert (measured.status, measured.reason) == ("ok", None)


@pytest.mark.parametrize(
    "mistake",
    [
        "weighs_before_the_relu",
        "is_a_little_off_in_one_head",
        "rounds_the_keys_to_fp8",
        "hides_a_querys_own_key",
        "aligns_top_left",
        "takes_the_first_requests_keys",
        "is_a_key_short",
    ],
)
def test_a_subtly_wrong_kernel_gets_no_time(measure, mistake):
    axes = f"{SHAPE}, N: 64, kv_len: 200, batch: 2, dtype: bf16"
    (measured,) = measure("logits:index", axes, mistake=mistake)
    assert (measured.status, measured.seconds) == ("wrong", None), measured.reason
    assert ", row " in measured.reason or "has shape" in measured.reason


def test_a_pooled_key_is_seen_once_all_of_its_tokens_have_come(measure):
    point = {"requests": "q6_q1s11", "head_dim": 4, "pool": 4}
    case = OPERATOR.make_case(next(expand_point(OPERATOR, point))[0], "cpu", "any", {})
    assert LOGITS.inputs(case)["counts"].tolist() == [0, 0, 0, 1, 1, 1, 2]
    assert OPERATOR.flops(case) == 5 * 8 * 2 * 4
    axes = f"{SHAPE}, N: 40, pool: 4"
    (measured,) = measure("logits:index", axes, mistake="hides_a_querys_own_key")
    assert measured.status == "wrong"
