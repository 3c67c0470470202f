"""FLOPs and bytes, against a count of every pair and every element. Seeded."""

from itertools import product

from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st

from attnbench.core.lengths import Run, format_runs
from attnbench.operators import DEFAULT_OPERATOR
from attnbench.operators.softmax.cost import least_bytes, useful_flops
from attnbench.operators.softmax.inputs import Inputs
from attnbench.operators.softmax.visibility import evaluate_seen
from attnbench.sweep.points import expand_point

lengths = st.integers(1, 12)
runs = st.lists(st.builds(Run, st.integers(1, 3), lengths, lengths), min_size=1, max_size=3)
shapes = st.fixed_dictionaries({"requests": runs.map(format_runs)}) | st.fixed_dictionaries(
    {"batch": st.integers(1, 3), "seq_len": lengths, "kv_len": lengths}
)
options = st.fixed_dictionaries(
    {"heads": st.just(4), "kv_heads": st.sampled_from([1, 2, 4]), "head_dim": st.just(6)},
    optional={
        "pass": st.sampled_from(["backward", "both"]),
        "dtype": st.sampled_from(["bf16", "fp8"]),
        "kv_dtype": st.just("fp8"),
        "causal": st.just(True),
        "window": lengths,
        "head_dim_v": st.sampled_from([3, 8]),
        "latent": st.just(True),
        "sinks": st.just(True),
        "page_size": st.integers(1, 5),
        "shared_prefix": st.integers(1, 3),
        "mask": st.sampled_from(["chunked:3", "chunked:8", "prefix-lm:4", "users:mask"]),
    },
)


def users_mask(request, head, row, key):
    return (request + head // 2 * row + key) % 3 != 0


def sees(case, request, head, row, key, position):
    if (case.causal and key > position) or abs(position - key) >= (case.window or 99):
        return False
    kind, _, size = (case.mask or "").partition(":")
    return {
        "": lambda: True,
        "chunked": lambda: position // int(size) == key // int(size),
        "prefix-lm": lambda: key < int(size) or key <= position,
        "users": lambda: users_mask(request, head, row, key),
    }[kind]()


def count_by_hand(case):
    requests = [run[1:] for run in case.runs for _ in range(run.requests)]
    pairs, read = 0, set()
    for request, (queries, keys) in enumerate(requests):
        for head, row, key in product(range(case.heads), range(queries), range(keys)):
            if sees(case, request, head, row, key, row + keys - queries):
                pairs += 1
                read.add(
                    (
                        request * (key >= (case.shared_prefix or 0)),
                        head * case.kv_heads // case.heads,
                        key,
                    )
                )
    d, d_v = case.head_dim, case.head_dim_v or case.head_dim
    products = {"forward": [d, d_v], "backward": [d, d_v, d_v, d, d]}
    element = {"fp32": 4, "bf16": 2, "fp8": 1}[case.dtype]
    rows = case.heads * sum(queries for queries, _ in requests)
    tensors = rows * (d * element + d_v * max(element, 2))
    tensors += len(read) * (d if case.latent else d + d_v) * (1 if case.kv_dtype else element)
    passes = ["forward", "backward"] if case.pass_ == "both" else [case.pass_]
    flops = sum(2 * pairs * width for name in passes for width in products[name])
    return flops, sum({"forward": 1, "backward": 2}[name] * tensors for name in passes)


@seed(1)
@settings(max_examples=400, deadline=None, database=None)
@given(shapes, options)
def test_flops_and_bytes_equal_a_count_by_hand(shape, option):
    if "shared_prefix" in option:
        option["page_size"] = 1
    if option.keys() & {"page_size", "kv_dtype"} or option.get("dtype") == "fp8":
        option["pass"] = "forward"
    ((point, _),) = expand_point(DEFAULT_OPERATOR, shape | option)
    case = DEFAULT_OPERATOR.make_case(point, "cpu", "any", {})
    assume(not DEFAULT_OPERATOR.objection(case))
    expected = count_by_hand(case)
    if case.mask != "users:mask":
        assert (useful_flops(case), least_bytes(case)) == expected
    if case.mask:  # from the very function that a kernel is given
        seen = evaluate_seen(Inputs(case, 0, lambda name: users_mask))
        assert (useful_flops(case, seen), least_bytes(case, seen)) == expected
