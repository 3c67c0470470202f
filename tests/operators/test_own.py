"""A user's operator: whatever its tensors, only a right kernel passes, and mistakes are named."""

import pickle
import re
from types import SimpleNamespace

import pytest
import torch

from attnbench import Operator
from attnbench.core.errors import UsageError
from attnbench.core.results import CaseFailed
from attnbench.measure.definitions import operator_finder
from attnbench.operators.plain.ruler import PlainRuler
from attnbench.project.subject import Subject
from attnbench.sweep.load import load_sweep


@pytest.mark.parametrize(
    ("op", "impl", "axes"),
    [
        ("Append", "own:appends", ""),
        ("Fourier", "own:by_the_inverse", "pass: both"),
        ("ColumnMajor", "own:needs_columns", "pass: both"),
    ],
)
def test_a_right_kernel_passes(measure, op, impl, axes):
    (measured,) = measure(impl, f"op: 'own:{op}', {axes}")
    assert (measured.status, measured.reason) == ("ok", None)


@pytest.mark.parametrize(
    ("op", "impl", "axes", "reason"),
    [
        ("Plain", "rounds_to_fp16", "dtype: bf16", "is off by"),  # whose inputs stay in fp32
        ("Plain", "negates_lazily", "", "is off by"),
        ("Fourier", "conjugates_lazily", "", "is off by"),
        ("Append", "drops_a_row", "", "^cache is off by"),
        ("Append", "spoils_another_input", "", "its input new, which is not in `in_place`"),
        ("Positive", "flips_a_row", "", "row 3, axis 1: 0 to 15"),
    ],
)
def test_a_wrong_kernel_gets_no_time(measure, op, impl, axes, reason):
    (measured,) = measure(f"own:{impl}", f"op: 'own:{op}', {axes}")
    assert measured.status == "wrong"
    assert re.search(reason, measured.reason), measured.reason


def test_a_gpu_case_is_counted_on_the_cpu(supervisor, find_operator, tmp_path):
    (path := tmp_path / "sweep.yaml").write_text("matrix: {op: 'own:Plain', impl: reference}")
    (job,) = load_sweep(path, has_gpu=False, find=find_operator).jobs
    assert (job.case.device, supervisor.evaluate_mask(job).bytes) == ("cuda", 2 * 8 * 16 * 4)


def test_what_works_in_place_is_not_looped(measure):
    (measured,) = measure("reference", "op: 'own:Append', timing: sustained")
    assert (measured.status, "in place" in measured.reason) == ("skipped", True)


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("Seeds", "same for every seed"),
        ("DrawsFromPython", "scale differs between two draws"),
        ("Drops", "reference draws random values"),
        ("Nests", "input x holds tensors"),
        ("NamesTwice", "two that are named y"),
        ("ReturnsHardInputs", "'large values' must edit the inputs"),
        ("ImportsLate", "imports logits as it runs"),
        ("Misspells", r"at (inputs|own.py):\d+: a case has no 'row'"),
        ("Forgets", "name them in `in_place`"),
    ],
)
def test_a_mistake_in_the_operator_is_named_and_no_kernel_is_blamed(measure, op, reason):
    (measured,) = measure("reference", f"op: 'own:{op}'")
    assert measured.status == "error"
    assert re.search(reason, measured.reason), measured.reason


@pytest.mark.parametrize(
    ("op", "reason"), [("AxesInAList", "must be a dict"), ("AxesOfOneName", "an axis 'n'")]
)
def test_bad_axes_are_refused(find_operator, op, reason):
    with pytest.raises(UsageError, match=reason):
        find_operator(f"own:{op}")


def test_the_copy_needs_none_of_its_modules_even_for_a_cached_function(find_operator):
    operator = pickle.loads(find_operator("own:Cached").pickled)  # `own` cannot be imported here
    assert operator().reference(3) == 6


def test_an_edit_of_a_function_that_it_calls_is_an_edit_of_the_operator(tmp_path):
    (tmp_path / "op.py").write_text(
        "import attnbench, helper\n"
        "class Op(attnbench.Operator):\n"
        "    inputs = reference = lambda self, x: helper.scale(x)\n"
    )
    digests = set()
    for factor in (2, 30):
        (tmp_path / "helper.py").write_text(f"def scale(x):\n    return {factor} * x\n")
        digests.add(operator_finder(lambda module: Subject.at([tmp_path]))("op:Op").digest)
    assert len(digests) == 2


def test_a_sum_that_cancels_by_chance_fails_no_right_kernel_and_spares_no_wrong_one():
    class Total(Operator):
        def inputs(self, case):
            return {"x": torch.randn(4096)}

        def reference(self, x):
            return x.sum()

    case = SimpleNamespace(device="cpu", pass_="forward", dtype="fp32", torch_dtype=torch.float32)
    ruler = PlainRuler(Total(), case, 1)
    draws = sorted(map(ruler.draw, range(1000)), key=lambda each: each.arguments["x"].sum().abs())
    for draw in draws[:20]:
        in_another_order = sum(draw.arguments["x"].view(64, 64)).sum()
        assert ruler.check(draw, {"output": in_another_order}, None, True).max < 1e-4
        with pytest.raises(CaseFailed, match="is off by"):
            ruler.check(draw, {"output": in_another_order + 0.01}, None, True)
