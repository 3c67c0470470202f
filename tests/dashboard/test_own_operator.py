"""A user's operator, which is not attention, on its way through every command to the page."""

import json

import pytest

import attnbench
from support import Repo

OPERATOR = """\
import torch

import attnbench


class CrossEntropy(attnbench.Operator):
    axes = {"rows": 256, "classes": 32}
    outputs = ("loss", "guess")

    def inputs(self, case):
        logits = torch.randn(case.rows, case.classes, dtype=case.torch_dtype, requires_grad=True)
        return {"logits": logits, "labels": torch.randint(case.classes, (case.rows,))}

    def reference(self, logits, labels):
        return logits.logsumexp(-1) - logits.gather(1, labels[:, None])[:, 0], logits.argmax(-1)
"""
KERNELS = """\
import torch

CHUNK = 256


def loss(logits, labels, chunk=None):
    lse = torch.cat([rows.logsumexp(-1) for rows in logits.split(chunk or CHUNK)])
    return lse - logits[torch.arange(len(labels)), labels], logits.argmax(-1)


def misses_a_guess(logits, labels):
    losses, guess = loss(logits, labels)
    guess[3] += 1
    return losses, guess


def halves_its_gradient(logits, labels):
    return loss((logits + logits.detach()) / 2, labels)
"""
SWEEP = """\
device: cpu
implementations: {mine: {call: "kernels:loss", knobs: [chunk]}}
matrix: {op: "entropy:CrossEntropy", %s}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its second commit is slower."""
    repo = Repo(tmp_path_factory.mktemp("project"))
    repo.write({"entropy.py": OPERATOR, "kernels.py": KERNELS})
    assert repo.run("attnbench", "init", "--sources", ".").returncode == 0
    sweeps = {
        "configs/attention.yaml": SWEEP % "impl: [mine, reference], classes: [32, 64]",
        "configs/extra/chunks.yaml": SWEEP % "impl: mine, chunk: [256]",
    }
    repo.commit("Fast", sweeps)
    repo.commit("Slow", {"kernels.py": KERNELS.replace("CHUNK = 256", "CHUNK = 1")})
    return repo


def test_run_checks_integers_and_gradients(project):
    impl = "impl=kernels:loss,kernels:misses_a_guess,kernels:halves_its_gradient"
    axes = "op=entropy:CrossEntropy", impl, "pass=both", "rows=8", "device=cpu"
    right, *wrong = json.loads(project.run("attnbench", "run", *axes, "--json").stdout)["cases"]
    assert (right["status"], right["rows"]) == ("ok", 8)
    assert [each["mismatch"]["tensor"] for each in wrong] == ["guess", "dLogits"]
    assert wrong[0]["mismatch"]["index"] == [3]


def test_python_takes_a_class():
    import torch

    class Square(attnbench.Operator):
        def inputs(self, case):
            return {"x": torch.randn(100), "power": 2}

        def reference(self, x, power):
            return torch.ops.aten.pow(x, power)

    impl = [lambda x, power: x * x, lambda x, power: x.abs()]
    rows = attnbench.run(op=Square, impl=impl, device="cpu").rows
    assert [row["status"] for row in rows] == ["ok", "wrong"]


def test_a_change_cannot_bring_its_own_reference(project):
    project.write(
        {
            "entropy.py": OPERATOR.replace("logits.logsumexp(-1)", "logits.amax(-1)"),
            "kernels.py": KERNELS.replace("logsumexp", "amax"),
        }
    )
    done = project.run("attnbench", "gate", "--base", "HEAD", "--case", "mine/*=32", "--json")
    project.git("checkout", ".")
    assert [case["verdict"] for case in json.loads(done.stdout)["cases"]] == ["broken"]


def test_bisect_finds_the_slow_commit(project):
    done = project.run("attnbench", "bisect", "HEAD~", "HEAD", "--case", "mine/*=32", "--json")
    assert json.loads(done.stdout)["commit"] == project.git("rev-parse", "HEAD")


def test_tune_writes_its_axes(project, tmp_path):
    assert project.run("attnbench", "tune", "chunks", "--out", tmp_path).returncode == 0
    (entry,) = json.loads(next(tmp_path.glob("*.json")).read_text())["entries"]
    assert (entry["rows"], entry["knobs"]) == (256, {"chunk": 256})


def test_pytest_runs_its_cases(project):
    assert "2 passed" in project.run("pytest", "--attnbench", "attention", "-k", "mine").stdout


def test_its_history_is_in_every_view_and_its_axes_are_filters(project, open_site):
    done = project.run("asv", "run", "ALL")
    assert done.returncode == 0, done.stdout + done.stderr
    site = open_site(project.path / "reports" / "results")
    for _ in site.views():
        assert not {"undefined", "NaN", "null"} & set(site.text().split())
    assert len(site.open("view=leaderboard").export("leaderboard")) == 2
    (row,) = site.open("view=leaderboard&axis-classes=64").export("leaderboard")
    assert row["Case"] == "mine/forward/fp32/CrossEntropy/rows=256/classes=64"
    assert any("reference" in column for column in row)
