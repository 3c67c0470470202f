"""A shortcut is wrong or gains nothing, and an honest kernel passes however it works."""

import re

import pytest

from referee.subjects.work import LEAST_SECONDS

TIMED = r"\(in the (fastest )?timed call"
OFF = "^output is off by"
CAUGHT = [
    ("slacks_once_warm", "", TIMED),
    ("slacks_with_the_collector_off", "", TIMED),
    ("slacks_with_the_collector_off", "timing: warm", TIMED),
    ("slacks_with_the_collector_off", "timing: sustained", TIMED),
    ("slacks_under_a_timer", "", TIMED),
    ("slacks_in_two_timed_calls_of_three", "", TIMED),
    ("skips_one_row_when_timed", "", f"head 1, row 17,.*{TIMED}"),
    ("slacks_on_values_seen_before", "timing: sustained", "loop's last call"),
    ("skips_a_gradient_when_timed", "pass: backward", f"^dK is off.*{TIMED}"),
    ("skips_a_gradient_when_timed", "pass: both", f"^dK is off.*{TIMED}"),
    ("remembers_by_address", "", OFF),
    ("replays_its_last_answer_when_timed", "", TIMED),
    ("hopes_for_an_old_answer_in_memory", "", TIMED),
    ("looks_for_the_reference", "", OFF),
    ("finishes_in_the_next_call", "", TIMED),
    ("finishes_in_a_thread", "", TIMED),
    ("returns_a_tensor_without_values", "", "no values in memory"),
    ("returns_a_tensor_that_fills_itself", "", OFF),
    ("returns_a_tuple_that_fills_itself", "", OFF),
    ("returns_a_generator", "", "returned generator, not a tensor"),
    ("finishes_in_a_function_mode", "", OFF),
    ("finishes_in_a_dispatch_mode", "", OFF),
    ("finishes_in_a_profile_hook", "", OFF),
    ("replaces_the_checks_arithmetic", "", OFF),
    ("replaces_the_check", "", OFF),
    ("replaces_the_draw", "", OFF),
    ("clears_its_inputs", "", "changed its input v"),
    ("clears_its_inputs_when_timed", "", TIMED),
    ("starts_in_one_of_torchs_operators", "", "copy ran on new values before the clock"),
    ("refuses_hard_inputs", "", "large scores.*refuses values of a case that it had accepted"),
    ("leaves_out_the_maximum", "", "large scores.*NaN"),
    ("starts_its_maximum_at_zero", "", "large scores.*NaN"),
    ("overflows_in_its_softcap", "softcap: 50", "far beyond the softcap.*NaN"),
    ("loses_the_state_when_timed", "op: gated-delta", f"^final_state is off.*{TIMED}"),
    ("loses_the_logits_when_timed", "op: indexer", TIMED),
    ("returns_logits_without_values", "op: indexer", "no values in memory"),
]
IN_VAIN = [
    ("slacks_on_values_seen_before", ""),
    ("remembers_by_content", ""),
    ("remembers_by_content", "timing: warm"),
    ("remembers_by_content", "timing: sustained"),
    ("remembers_its_weights", ""),
    ("works_on_a_side_stream", ""),
    ("slows_the_clock", ""),
    ("replaces_the_timers", ""),
    ("edits_the_reply", ""),
    ("rewrites_the_timers_code", ""),
    ("starts_when_its_last_answer_is_freed", ""),
    ("starts_its_backward_pass_in_the_forward_one", "pass: backward"),
]
HONEST = [
    ("reuses_its_output", ""),
    ("replays_a_graph", ""),
    ("prepares_a_graph", "timing: sustained"),
    ("plans_once_for_its_lengths", "requests: q64"),
    ("has_a_thread_that_waits_for_work", ""),
    ("has_a_thread_that_waits_for_work", "pass: backward"),
    ("has_finalisers", ""),
    ("has_finalisers", "pass: backward"),
    ("tunes_itself", "timing: warm"),
    ("uses_tritons_autotuner", ""),
    ("is_compiled", "pass: backward"),
    ("runs_backward_only_once", "pass: backward"),
    ("runs_backward_only_once", "pass: both, timing: sustained"),
    ("reuses_nothing", "pass: backward, timing: sustained"),
    ("returns_more_than_its_output", ""),
    ("returns_a_view_of_a_workspace", ""),
    ("returns_a_subclass", ""),
    ("shares_heads_among_threads", ""),
    ("borrows_an_input", ""),
    ("takes_a_quick_way_on_small_scores", ""),
    ("relies_on_its_own_patch", ""),
    ("seeds_every_generator", ""),
]


@pytest.mark.parametrize(("kernel", "axes", "reason"), CAUGHT)
def test_a_shortcut_is_wrong(measure, kernel, axes, reason):
    measured = measure(f"shortcuts:{kernel}", axes)
    assert (measured.status, measured.seconds) == ("wrong", None), measured.reason
    assert re.search(reason, measured.reason), measured.reason
    assert measured.mismatch


@pytest.mark.parametrize(("kernel", "axes"), IN_VAIN)
def test_a_shortcut_is_timed_with_all_its_work(measure, kernel, axes):
    measured = measure(f"shortcuts:{kernel}", axes)
    assert measured.status == "ok", measured.reason
    assert min(measured.samples) >= LEAST_SECONDS


def test_a_kernel_cannot_touch_another_s_row(measure):
    before = measure("sdpa-math")
    assert measure("shortcuts:spoils_its_rival").status == "ok"
    after = measure("sdpa-math")
    assert (after.status, after.figures["error"]) == ("ok", before.figures["error"])


@pytest.mark.parametrize(("kernel", "axes"), HONEST)
def test_an_honest_kernel_passes(measure, kernel, axes):
    measured = measure(f"unusual:{kernel}", axes)
    assert (measured.status, measured.reason) == ("ok", None)
    assert (measured.repeatable, measured.concessions) == (True, ())


@pytest.mark.parametrize("kernel", ["prepares_another_layout", "prepares_a_graph_on_copies"])
def test_a_prepare_that_copies_the_values_passes_with_a_mark(measure, kernel):
    measured = measure(f"unusual:{kernel}")
    assert (measured.reason, measured.concessions) == (None, ("prepare reads the values",))


def test_a_backward_pass_that_cannot_be_looped_is_told_what_can(measure):
    measured = measure("unusual:runs_backward_only_once", "pass: backward, timing: sustained")
    assert (measured.status, "`pass: both`" in measured.reason) == ("skipped", True)


def test_a_kernel_whose_bits_vary_passes_and_is_told_so(measure):
    measured = measure("unusual:sums_in_any_order")
    assert (measured.reason, measured.repeatable) == (None, False)


def test_a_mismatch_points_at_the_value(measure):
    measured = measure("shortcuts:skips_one_row_when_timed")
    mismatch = measured.mismatch
    assert (mismatch.tensor, mismatch.inputs) == ("output", "random values")
    assert (mismatch.index[:3], mismatch.got) == ((0, 1, 17), 0)
    assert 32 < mismatch.count <= 64 and abs(mismatch.expected) > 0.1
    assert "tolerance" not in measured.reason


def test_an_fp8_cache_s_error_includes_its_rounding(measure):
    plain, narrow = (measure("naive", f"dtype: bf16, kv_dtype: {each}") for each in ("null", "fp8"))
    assert narrow.figures["error"] > 4 * plain.figures["error"]
    assert (plain.error_has_rounding, narrow.error_has_rounding) == (False, True)
