from itertools import product

import pytest

from attnbench.core.results import Measurement
from measure.jobs import job


@pytest.mark.parametrize("window", [None, 1, 3, 50])
def test_causal_flops_equal_a_count_of_the_mask(window):
    for seq_len, kv_len in product([1, 2, 7, 12], repeat=2):
        pairs = sum(
            0 <= row + kv_len - seq_len - key < (window or kv_len)
            for row, key in product(range(seq_len), range(kv_len))
        )
        case = job("flash", batch=3, heads=2, seq_len=seq_len, kv_len=kv_len, window=window)
        assert case.result(Measurement(status="skipped")).flops == 4 * 3 * 2 * 64 * pairs


def test_bytes_say_where_they_come_from():
    timed = Measurement(status="ok", timer="wall", samples=(1.0, 2.0, 9.0))
    unknown, naive = (job(name, causal=False).result(timed) for name in ("sdpa", "naive"))
    tensor = scores = 2 * 64 * 64 * 4
    assert (unknown.bytes_source, unknown.bytes_per_second) == ("minimum", 4 * tensor / 2)
    assert (naive.bytes_source, naive.bytes) == ("model", 4 * tensor + 4 * scores)


def test_an_interpreted_time_gives_no_rate():
    outcome = job("flash").result(Measurement(status="ok", timer="interpreter", samples=(1.0,)))
    assert (outcome.bytes_per_second, outcome.flops_per_second) == (None, None)
