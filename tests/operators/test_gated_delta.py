"""`op: gated-delta`: its reference is the definition, and only a right kernel gets a time."""

import re
import weakref

import pytest
import torch

from attnbench.operators import OPERATORS
from attnbench.operators.gated_delta import ruler
from attnbench.sweep.points import expand_point
from operators.subjects.delta import by_token

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
OPERATOR, RULE = OPERATORS["gated-delta"], ruler.DeltaRule()
SHAPE = "op: gated-delta, heads: 4, key_heads: 2, d: 64, head_dim_v: 16"


def case_of(**axes):
    shape = {"heads": 4, "key_heads": 2, "head_dim": 8, "head_dim_v": 5, "dtype": "bf16"}
    ((point, _),) = expand_point(OPERATOR, shape | axes)
    return OPERATOR.make_case(point, "cpu", "any", {})


@pytest.mark.parametrize("decay", ["head", "channel"])
@pytest.mark.parametrize("hard", [None, "decays near 0", "repeated keys"])
def test_the_reference_and_its_gradients_are_those_of_the_definition(decay, hard):
    torch.manual_seed(0)
    case = case_of(requests="q130_2q1_q64", decay=decay)  # off a chunk's edge, and on it
    inputs = {name: x.detach() for name, x in RULE.inputs(case).items()}
    if hard:
        RULE.hard_inputs(case)[hard](inputs)
    leaves = {name: x.double().requires_grad_() for name, x in inputs.items() if x.dim() > 1}
    found = []
    for rule in (RULE.reference, by_token):
        out, state = rule(**inputs | leaves)
        loss = out.sin().sum() + state.sin().sum()
        found.append((out, state, *torch.autograd.grad(loss, [*leaves.values()])))
    torch.testing.assert_close(*found, rtol=0, atol=1e-10)


def test_the_reference_lets_go_of_its_graph():
    state = weakref.ref(RULE.reference(**RULE.inputs(case_of(seq_len=130)))[1])
    assert state() is None


def test_the_parts_cover_each_value_once(monkeypatch):
    monkeypatch.setattr(ruler, "VALUES_AT_ONCE", 3500)
    case = case_of(requests="3q70_2q1")
    inputs = RULE.inputs(case)
    pieces = list(RULE.parts(case, inputs, True))
    assert len(pieces) > 2
    for name in inputs.keys() - {"cu_seqlens"}:
        numbers = torch.arange(inputs[name].numel()).view(inputs[name].shape)
        covered = torch.cat([part.cut(name, numbers).flatten() for part in pieces])
        assert torch.equal(covered.sort().values, numbers.flatten())


@pytest.mark.parametrize("decay", ["head", "channel"])
def test_bytes_are_those_of_the_inputs_and_outputs(decay):
    case = case_of(requests="3q70_2q1", decay=decay)
    inputs = RULE.inputs(case)
    tensors = [*(x for x in inputs.values() if x.dim() > 1), *RULE.reference(**inputs)]
    assert OPERATOR.least_bytes(case) == sum(x.nbytes for x in tensors)
    assert OPERATOR.flops(case) == 212 * 4 * 3 * 2 * 8 * 5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("impl", "axes"),
    [
        ("delta:by_chunk", "N: 70, batch: 2, pass: both, dtype: [bf16, fp32]"),
        ("delta:by_token", "N: 1, batch: 3, decay: [head, channel], dtype: [fp16, fp32]"),
        ("delta:by_token", "requests: q20_2q1s90, decay: channel, pass: backward, dtype: bf16"),
        ("naive", "requests: q70_2q1, pass: both"),
    ],
)
def test_right_kernels_pass(measure, device, impl, axes):
    for measured in measure(impl, f"{SHAPE}, {axes}", device):
        assert (measured.status, measured.reason) == ("ok", None)


def test_other_roundings_pass_where_repeated_keys_magnify_them(measure):
    axes = "op: gated-delta, heads: 2, key_heads: 1, d: 128, N: 2k, pass: backward, dtype: bf16"
    (measured,) = measure("delta:by_chunk_in_half_precision", axes)
    assert (measured.status, measured.reason) == ("ok", None)


@pytest.mark.parametrize(
    ("impl", "mistake", "axes", "reason"),
    [
        (
            "by_chunk",
            "leaves_the_tail_out_of_the_state",
            "N: 65",
            "^final_state is .*request 0, head",
        ),
        ("by_chunk", "divides_by_the_decay", "N: 16", "decays near 0, .*NaN"),
        ("by_chunk", "cuts_the_inverse_short", "N: 64", "repeated keys, output is off"),
        ("by_token", "keeps_the_decay_in_bf16", "N: 100", "output is off"),
        ("by_token", "reads_before_the_decay", "N: 1", "is off"),
        ("by_token", "averages_the_channels_decays", "N: 1, decay: channel", "is off"),
        ("by_token", "carries_the_state_over", "requests: q9_q20", "is off"),
        ("by_token", "has_no_gradient_through_the_state", "N: 9, pass: both", "^dInitial_state"),
        ("by_token", "ignores_the_final_states_gradient", "N: 70, pass: both", "^d"),
    ],
)
def test_a_subtly_wrong_kernel_gets_no_time(measure, impl, mistake, axes, reason):
    (measured,) = measure(f"delta:{impl}", f"{SHAPE}, dtype: bf16, {axes}", mistake=mistake)
    assert (measured.status, measured.seconds) == ("wrong", None)
    assert re.search(reason, measured.reason), measured.reason
