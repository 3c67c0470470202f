import pytest

from attnbench.core.pairs import MAX_PAIRS
from attnbench.core.results import Conditions, Measurement
from attnbench.gate.schedule import unsettled
from attnbench.store.saved_gates import Acceptance, Pair, Recording
from gate_support import ended, make_case, report_on, rounds

STEADY = (1.0, 1.0, 1.0)
NOISY = (0.9, 1.1, 0.95, 1.05)


def judged(*ratios, **fields):
    return report_on(make_case(*ratios, **fields)).cases[0]


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ((1.0, 1.0), "same"),
        ((1.0,), "inconclusive"),  # one pair says nothing about the spread between pairs
        ((1.015,) * 3, "same"),
        ((1.021,) * 3, "inconclusive"),  # twice the threshold is ruled out, and that is not enough
        ((1.03,) * 3, "slower"),
        ((3.0,) * 2, "inconclusive"),
        ((0.9,) * 3, "faster"),
        (NOISY, "inconclusive"),
        ((1.02, 1.06, 1.10), "inconclusive"),  # the usual spread does not hide a larger one
    ],
)
def test_the_rule(ratios, verdict):
    assert judged(*ratios).verdict == verdict


def test_three_per_cent_is_caught_at_15_microseconds():
    assert judged(*(1.033, 1.027, 1.03, 1.034, 1.026) * 2, seconds=15e-6).verdict == "slower"


def test_a_short_kernel_needs_more_evidence_than_a_long_one():
    short, long = (judged(1.04, 1.04, 1.04, seconds=seconds) for seconds in (10e-6, 1e-3))
    assert (short.verdict, long.verdict) == ("inconclusive", "slower")
    assert short.detectable > 0.04 > long.detectable > 0.02
    time = long.metric("time")
    assert time.low < time.ratio == pytest.approx(time.head / time.base) and time.ratio < time.high


def test_the_detectable_slowdown_is_where_red_begins():
    edge = 1 + judged(*STEADY).detectable
    assert judged(*[edge * 1.0001] * 3).verdict == "slower"
    assert judged(*[edge * 0.9999] * 3).verdict == "inconclusive"


def test_noise_in_most_peers_widens_a_case_and_one_erratic_peer_does_not():
    def verdict_among(*peers):
        return report_on(make_case(*STEADY), *(make_case(*peer) for peer in peers)).cases[0].verdict

    assert verdict_among(NOISY, NOISY, NOISY) == "inconclusive"
    assert verdict_among(NOISY, STEADY, STEADY) == "same"


def test_pairs_that_agree_by_luck_do_not_hide_rounds_that_scatter():
    scattered = sum((rounds(1e-3, 1e-3 * ratio) for ratio in (0.9, 1.0, 1.1, 1.2)), ())
    case = make_case()
    case.pairs = [Pair(rounds=scattered)] * 3
    assert report_on(case).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("host", "verdict"),
    [
        ((50e-6, 250e-6), "slower"),
        ((100e-6, 120e-6), "same"),  # more than 10 µs, less than a quarter
        ((4e-6, 12e-6), "same"),  # more than a quarter, less than 10 µs
    ],
)
def test_host_time(host, verdict):
    case = judged(*STEADY * 2, host=host)
    assert case.verdict == verdict
    assert case.metric("host").head == pytest.approx(host[1])


@pytest.mark.parametrize(
    ("peaks", "verdict"),
    [((1000, 1020), "same"), ((1000, 1021), "more-memory"), ((0, 512), "more-memory")],
)
def test_memory(peaks, verdict):
    assert judged(*STEADY, peaks=peaks).verdict == verdict


def test_the_metric_that_grew_most_names_the_verdict():
    assert judged(1.1, 1.1, 1.1, peaks=(100, 300)).verdict == "more-memory"
    case = judged(3, 3, 3, peaks=(100, 110))
    assert case.verdict == "slower"
    assert "peak memory +10.0%" in case.reason


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        *(("ok", head, "broken") for head in ("wrong", "error", "timeout", "skipped", "oom")),
        *((both, both, "skipped") for both in ("skipped", "oom")),
        *((both, both, "inconclusive") for both in ("wrong", "error", "timeout")),
        *(("error", head, "inconclusive") for head in ("ok", "wrong", "skipped", "oom")),
        ("timeout", "ok", "inconclusive"),
        ("wrong", "ok", "new"),
        ("skipped", "ok", "new"),
        ("skipped", "error", "broken"),
        ("oom", "wrong", "broken"),
    ],
)
def test_failures(base, head, verdict):
    assert judged(base=ended(base), head=ended(head)).verdict == verdict


ABSENT = Measurement(status="skipped", reason="mine:forward is not at this commit: no module mine")
TIMED = ended("ok", samples=(1e-3,))
AS_NEW = (Acceptance(metric="new", reason="the first"),)


@pytest.mark.parametrize(
    ("base", "listed_by", "accept", "verdict"),
    [
        (ended("wrong"), "both", (), "pass"),
        (ended("error"), "both", (), "inconclusive"),
        (ended("error"), "both", AS_NEW, "pass"),
        (ABSENT, "head", (), "inconclusive"),
        (ABSENT, "head", AS_NEW, "pass"),
    ],
)
def test_a_gate_whose_only_case_the_base_does_not_run(base, listed_by, accept, verdict):
    case = make_case(base=base, head=TIMED, listed_by=listed_by, accept=accept)
    assert report_on(case).verdict == verdict


@pytest.mark.parametrize(
    ("listed_by", "base", "head", "verdict"),
    [
        ("head", ABSENT, TIMED, "new"),
        ("both", ABSENT, TIMED, "inconclusive"),
        ("both", ABSENT, ABSENT, "inconclusive"),
        ("head", ABSENT, ABSENT, "broken"),
        ("head", "AssertionError at mine.py:3: no head_dim of 96", TIMED, "new"),
        ("head", "ModuleNotFoundError at mine.py:3: No module named 'lazy'", TIMED, "inconclusive"),
        ("head", "cannot import mine: KeyError at mine.py:1: 'X'", TIMED, "inconclusive"),
        ("head", "the build failed: `make` exited with 2", TIMED, "inconclusive"),
    ],
)
def test_a_case_is_new_only_if_the_base_never_had_it(listed_by, base, head, verdict):
    base = Measurement(status="error", reason=base) if isinstance(base, str) else base
    assert judged(base=base, head=head, listed_by=listed_by).verdict == verdict


@pytest.mark.parametrize("status", ["wrong", "error", "timeout"])
def test_a_case_that_fails_on_both_sides_can_be_deleted(status):
    accept = (Acceptance(metric="removed", reason="never worked"),)
    sides = {"base": ended(status), "head": ended(status), "accept": accept}
    assert judged(**sides, listed_by="base").verdict == "accepted"
    assert judged(**sides, listed_by="both").verdict == "inconclusive"


def test_accept_is_bounded_and_for_one_metric():
    accept = (Acceptance(metric="time", up_to=0.08, reason="for accuracy"),)
    within = judged(1.05, 1.05, 1.05, accept=accept)
    assert within.verdict == "accepted"
    assert "for accuracy" in within.reason
    assert judged(*STEADY, accept=accept).verdict == "same"
    assert judged(1.1, 1.1, 1.1, accept=accept).verdict == "slower"
    assert judged(1.05, 1.05, 1.05, accept=accept, peaks=(100, 105)).verdict == "more-memory"


@pytest.mark.parametrize(
    ("listed_by", "head", "verdict"),
    [
        ("base", "ok", "accepted"),
        ("base", "error", "accepted"),
        ("base", "wrong", "broken"),
        ("both", "skipped", "accepted"),
        ("both", "error", "broken"),
        ("both", "wrong", "broken"),
    ],
)
def test_accepting_a_removal_never_excuses_a_wrong_result(listed_by, head, verdict):
    accept = (Acceptance(metric="removed", reason="obsolete"),)
    case = judged(base=ended("ok"), head=ended(head), accept=accept, listed_by=listed_by)
    assert case.verdict == verdict


@pytest.mark.parametrize("drift", [0.9, 1.1])
def test_a_control_that_moves_voids_times_and_not_wrong_results(drift):
    control, slower = make_case(*[drift] * 3, id="sdpa", control=True), make_case(1.1, 1.1, 1.1)
    report = report_on(control, slower)
    assert report.verdict == "inconclusive"
    assert "the control sdpa changed" in report.cases[1].reason
    assert report_on(control, make_case(base=ended("ok"), head=ended("wrong"))).verdict == "fail"


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        (Conditions(), "noise"),
        (Conditions(unknown=("processes",)), "noise, or what the driver does not report"),
        (Conditions(other_processes=1), "another process on the card"),
        (Conditions(throttled=("power cap",), sm_mhz=1710, max_sm_mhz=1980), "throttling"),
    ],
)
def test_doubt_names_its_cause(conditions, cause):
    assert judged(*NOISY, conditions=conditions).reason.startswith(cause)
    assert judged(*STEADY, conditions=conditions).verdict == "same"


def test_clocks_that_stay_low_end_in_no_verdict_with_figures():
    low = Conditions(throttled=("thermal",), sm_mhz=600, max_sm_mhz=1980)
    case = make_case()
    for _ in unsettled(Recording(cases=[case])):
        case.pairs += make_case(1.0, conditions=low).pairs
    report = report_on(case)
    assert len(case.pairs) == MAX_PAIRS
    assert report.verdict == "inconclusive"
    assert "600 of 1980 MHz" in report.cases[0].reason
    assert report.cases[0].metric("time").ratio == 1


@pytest.mark.parametrize(
    "cases",
    [
        [],
        [make_case()],
        [make_case(base=ended("skipped"), head=ended("skipped"))],
        [make_case(*STEADY, control=True)],
        [make_case(9, 9, 9, head=ended("ok", timer="interpreter"))],
        [make_case(*STEADY, base=ended("ok", timer="cupti"), head=ended("ok", timer="events"))],
    ],
    ids=["none", "out of time", "skipped", "control", "interpreted", "two timers"],
)
def test_a_gate_that_measured_nothing_is_neither_green_nor_red(cases):
    assert report_on(*cases).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("min_pairs", "expected"), [(0, [2, 3, MAX_PAIRS]), (5, [5, 5, MAX_PAIRS])]
)
def test_settled_cases_drop_out(min_pairs, expected):
    ratios = (1.0, 1.1, 1.0201)
    recording = Recording(cases=[make_case() for _ in ratios])
    for due in unsettled(recording, min_pairs=min_pairs):
        for index in due:
            recording.cases[index].pairs += make_case(ratios[index]).pairs
    assert [len(case.pairs) for case in recording.cases] == expected


def untimed(status="skipped", timer=None, id="mine/large", **fields):
    outcome = ended(status, timer=timer)
    return make_case(id=id, base=outcome, head=outcome, **{"required": True, **fields})


@pytest.mark.parametrize(
    ("case", "other_processes", "reason"),
    [
        (untimed(), 0, None),
        (untimed("oom"), 0, None),
        (untimed("oom"), 1, "while another process used the card"),
        (untimed(id="other/large"), 0, "no case of other in sweep was compared"),
        (untimed(id="peer/large", required=False), 0, None),
        (untimed("ok", "interpreter", id="other/small"), 0, None),
        (untimed("ok", "interpreter", wants_gpu=True), 0, "Triton needs a GPU"),
    ],
)
def test_one_timed_kernel_does_not_vouch_for_one_that_was_not(case, other_processes, reason):
    conditions = Conditions(other_processes=other_processes)
    timed = make_case(*STEADY, id="mine/small", required=True, conditions=conditions)
    report = report_on(timed, case)
    assert report.verdict == ("inconclusive" if reason else "pass")
    assert (reason or "") in report.reason


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "inconclusive"), (2, "fail")])
def test_a_gap_is_never_green_and_hides_no_red(ratio, verdict):
    report = report_on(make_case(*[ratio] * 3), gaps=["no GPU"])
    assert report.verdict == verdict and "no GPU" in (report.reason, *report.notes)
