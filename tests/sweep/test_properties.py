"""Whatever a file holds, the loader gives cases or a clean error. Seeded, so it never flakes."""

import re
from pathlib import Path

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from attnbench.core.errors import UsageError
from attnbench.operators.softmax.cost import useful_flops

WHOLE = Path(__file__).with_name("whole.yaml").read_text()
TOKENS = re.findall(r"[\w.%]+|\s+|.", WHOLE)
WORDS = [index for index, token in enumerate(TOKENS) if token[0].isalnum()]
NOISE = [
    *"[]{}:,-#&*!|>?'\"%@`\\\t\n\r\x85\u2028\ufeff",
    *["", "null", "~", "[]", "{}", "[[]]", "[a]", "{a: b}", "&a", "*a", "&a [1]", "<<", "---"],
    *["0", "1", "-1", "1e99", ".nan", "0x10", "1,024", "4k", "²", "٤", "9" * 30, '"\\e"', "''"],
    *["line", "removed", "both", "cpu", "window", "!!binary", "!!python/name:os.system"],
]

pieces = st.sampled_from(NOISE) | st.sampled_from(TOKENS) | st.text(max_size=4)
places = st.sampled_from(WORDS) | st.integers(0, len(TOKENS) - 1)
edited = st.dictionaries(places, pieces, min_size=1, max_size=3).map(
    lambda edits: "".join(edits.get(index, token) for index, token in enumerate(TOKENS)).encode()
)
jumbled = st.lists(pieces, max_size=30).map(lambda parts: "".join(parts).encode())
repeatably = settings(
    max_examples=1000, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def check(load, content):
    try:
        sweep = load(content)
    except UsageError as error:
        assert re.search(r"sweep\.yaml:[1-9]\d*: \S", str(error))
        assert str(error).isprintable()
        return False
    ids = [job.case.id for job in sweep.jobs]
    assert ids and len(set(ids)) == len(ids)
    assert all(case_id.isprintable() for case_id in ids)
    assert all(useful_flops(job.case) > 0 for job in sweep.jobs)
    assert all(job.case.heads % job.case.kv_heads == 0 for job in sweep.jobs)
    assert sweep.gate.threshold > 0
    return True


def test_edits_of_a_good_sweep(load):
    accepted = set()

    @seed(1)
    @repeatably
    @given(edited)
    def run(content):
        accepted.add(check(load, content))

    run()
    assert accepted == {True, False}


@seed(2)
@settings(repeatably, max_examples=400)
@given(content=jumbled | st.binary(max_size=40))
def test_noise(load, content):
    check(load, content)
