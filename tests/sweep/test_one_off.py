import importlib
import re
from pathlib import Path

import numpy as np
import pytest

from attnbench.api.functions import Functions
from attnbench.cli.axes import split_axes
from attnbench.core.errors import UsageError
from attnbench.sweep.one_off import one_off_sweep


def typed(*words, has_gpu=True):
    return one_off_sweep(split_axes(words)[1], has_gpu=has_gpu)


def ids_of(sweep):
    return [job.case.id for job in sweep.jobs]


def test_axes_mean_what_they_do_in_a_file_or_in_python(ids):
    draw = "{draw: uniform, count: 3, max: 9}"
    expected = ids(f"impl: [flash, 'my.mod:Fn'], d: [64, 128], causal: yes, requests: {draw}")
    words = "impl=FLASH,my.mod:Fn", "Head-Dim=64,128", "causal=true", f"requests={draw}"
    assert ids_of(typed(*words)) == expected
    axes = {
        "impl": ("flash", "my.mod:Fn"),
        "d": np.array([64, 128]),
        "causal": True,
        "window": None,
    }
    axes["requests"] = {"draw": "uniform", "count": 3, "max": 9}
    from_python = one_off_sweep(list(axes.items()), has_gpu=True)
    assert ids_of(from_python) == ids_of(typed(*from_python.arguments)) == expected


def test_with_no_impl_all_that_are_installed_are_tried(tmp_path, monkeypatch):
    def tried(**options):
        return {job.case.impl for job in typed("model=llama3-8b", "N=4k", **options).jobs}

    monkeypatch.setattr("sys.path", [str(tmp_path)])
    assert {"flash", "sdpa", "flex", "naive"} <= tried() and "fa3" not in tried()
    assert "flash" not in tried(has_gpu=False)  # it would be interpreted, for hours
    (tmp_path / "flash_attn_interface.py").touch()
    importlib.invalidate_caches()
    assert "fa3" in tried()


def test_the_other_keys_of_a_sweep():
    others = "layout=bshd", "timeout=2min", "baseline=a:b", "device=cpu"
    sweep = typed("impl=a:b,sdpa", "N=8", "d=8", *others)
    assert [job.implementation.layout for job in sweep.jobs] == ["bshd", "bhsd"]
    assert (sweep.baseline, sweep.device, sweep.jobs[0].timeout) == ("a:b", "cpu", 120)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("d=8 N=4x", "N=4x: seq_len: '4x' is not a whole number"),
        ("d=8 N=4,096", "N=4,096: seq_len: is 4,096 one number?"),
        ("d=8 N=[1,2", "N=[1,2: not valid YAML"),
        ("d=8 N=1 seq_len=2", "seq_len=2: seq_len is given twice"),
        ("N=1", "every case needs head_dim: add head_dim=VALUE"),
        ("d=8 N=1 casual=true", "casual=true: unknown key 'casual': did you mean 'causal'?"),
        ("d=8 N=1 impl=mine.py:f", "name the module, not its file: mine:f"),
        ("d=8 N=1 timing=hot", "timing=hot: unknown timing 'hot'"),
        ("d=8 N=1 mask=captured", "needs `inputs` that were captured with a mask"),
        ("d=8 N=1 layout=bshd", "layout=bshd: it is the layout of your own functions"),
    ],
)
def test_a_mistake_names_its_argument(words, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        typed(*words.split())


def test_a_file_with_an_equals_sign_is_still_a_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("N=4k.yaml").touch()
    assert split_axes(["N=4k.yaml", "N=4k"]) == (["N=4k.yaml"], [("N", "4k")])


def test_functions_get_names_that_clash_with_nothing():
    def sdpa(q, k, v, causal): ...

    one, other = (lambda: 1), (lambda: 2)
    axes = {"impl": [sdpa, "sdpa", one, other], "baseline": other, "mask": one, "N": 8, "d": 8}
    functions = Functions(list(axes.items()))
    sweep = one_off_sweep(functions.axes, has_gpu=False)
    assert [job.case.impl for job in sweep.jobs] == ["sdpa_2", "sdpa", "lambda", "lambda_2"]
    assert (sweep.baseline, sweep.jobs[0].case.mask) == ("lambda_2", "__main__:lambda")
    assert len(functions.sent) == 3


def test_a_function_that_cannot_be_sent_is_named():
    numbers = (number for number in range(3))

    def counting(q, k, v, causal):
        return next(numbers)

    with pytest.raises(UsageError, match=r"counting cannot be sent to a worker .*generator"):
        Functions([("impl", counting)])
