"""The sweeps that the manual shows are valid, and its tables name all that there is."""

import re

import pytest

from attnbench.implementations import BUILT_IN
from attnbench.sweep.axes import AXES
from support import ROOT

SWEEPS_PAGE = (ROOT / "docs" / "sweeps.md").read_text()
PAGES = SWEEPS_PAGE + (ROOT / "docs" / "own-kernel.md").read_text()
WHOLE_SWEEPS = [
    text
    for text in re.findall(r"```yaml\n(.*?)```", PAGES, re.S)
    if "seq_len" in text or "requests" in text
]


@pytest.mark.parametrize("text", WHOLE_SWEEPS, ids=range(len(WHOLE_SWEEPS)))
def test_examples_load(load, text):
    assert load(text).jobs


def test_every_axis_and_implementation_is_described():
    assert [name for name in (*AXES, *BUILT_IN) if f"`{name}`" not in SWEEPS_PAGE] == []
