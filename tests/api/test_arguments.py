"""What a notebook's user passes, where no shell has been at it first."""

import numpy as np
import pytest
import torch

import attnbench
from attnbench.api.functions import Functions
from support import ROOT

SAVED = ROOT / "tests" / "released" / "41e700f" / "run.json"


def test_arrays_and_tensors_are_their_values():
    axes = [("N", torch.tensor([8, 16])), ("d", torch.tensor(8)), ("heads", np.arange(1, 3))]
    assert Functions(axes).axes == [("N", [8, 16]), ("d", 8), ("heads", [1, 2])]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    attnbench.load(SAVED).to_json("~/run.json")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert attnbench.load("~/run.json").rows == attnbench.load(SAVED).rows


def test_an_argument_in_the_wrong_place_is_told_its_own():
    with pytest.raises(attnbench.UsageError, match="Give functions as impl="):
        attnbench.run(print, N=8, d=8)
    with pytest.raises(attnbench.UsageError, match=r"attnbench\.load"):
        attnbench.load(SAVED).compare("after.json")
