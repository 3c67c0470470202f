"""SDPA gets the back end, and the form of call, that a model would give it."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from attnbench.core.caller import read_torch
from attnbench.operators import DEFAULT_OPERATOR
from attnbench.operators.softmax.peers import sdpa


@pytest.mark.parametrize(("queries", "window"), [(1, None), (9, None), (9, 4)])
def test_groups_are_taken_apart_where_only_math_has_them(monkeypatch, queries, window):
    monkeypatch.setattr(
        sdpa, "_chosen_backend", lambda *given: "math" if given[3]["enable_gqa"] else "efficient"
    )
    point = {"seq_len": queries, "kv_len": 9, "head_dim": 8, "heads": 6, "kv_heads": 2}
    case = DEFAULT_OPERATOR.make_case(point | {"causal": True, "window": window}, "cpu", "sdpa", {})
    q, (k, v) = torch.randn(1, 6, queries, 8), torch.randn(2, 1, 2, 9, 8)
    seen = torch.ones(9, 9, dtype=torch.bool).tril().triu(1 - (window or 9))[-queries:]
    call = sdpa.prepare(case, q, k, v, backend=None)
    assert call.attnbench_backend == "efficient"
    torch.testing.assert_close(call(), scaled_dot_product_attention(q, k, v, seen, enable_gqa=True))


@pytest.mark.skipif(torch.cuda.is_available(), reason="an earlier test may have settled the order")
def test_a_worker_gets_an_order_of_back_ends_only_if_somebody_chose_it():
    """torch's first order has cuDNN last, and its first call on an H100 puts it first."""
    assert "sdp order" not in dict(read_torch()[0])
    with sdpa_kernel([SDPBackend.MATH, SDPBackend.FLASH_ATTENTION], set_priority=True):
        assert dict(read_torch()[0])["sdp order"][0] == int(SDPBackend.MATH)
