"""The names that results are filed under, and the links that they carry."""

from dataclasses import replace

import pytest

from attnbench.measure import environment
from attnbench.measure.environment import name_this_machine, probe_environment
from attnbench.project.config import read_project
from attnbench.project.provenance import commit_url
from attnbench.store.asv_form import METRICS, benchmark_name


@pytest.mark.parametrize("given", [None, "pool", "pool-NVIDIA-H100", "../pool"])
def test_no_machine_name_mixes_two_models_of_gpu(monkeypatch, given):
    names = []
    for gpu in ("NVIDIA H100", "NVIDIA H200"):
        probed = replace(probe_environment(), host="pool", gpu=gpu)
        monkeypatch.setattr(environment, "probe_environment", lambda found=probed: found)
        names.append(name_this_machine(given))
    assert names[0] == "pool-NVIDIA-H100" and names[1].endswith("-NVIDIA-H200")


def test_sweeps_keep_apart_under_names_that_asv_can_take():
    names = [benchmark_name(sweep, METRICS[0]) for sweep in ("a-b c", "a.b", "a_b", "a<b")]
    assert names[0] == "a-b c.track_time" and len(set(names)) == 4
    assert all(name.count(".") == 1 and "<" not in name for name in names)


@pytest.mark.parametrize(
    ("remote", "has_page"),
    [
        ("git@example.invalid:team/kernels.git", True),
        ("ssh://git@example.invalid:2222/team/kernels", True),
        ("https://token:p@ss@example.invalid/team/kernels/", True),
        ("/srv/git.old/kernels", False),
        ("mirrors.d/kernels", False),
        ("file:///srv/kernels.git", False),
    ],
)
def test_commit_links_come_from_the_remote_without_its_secrets(repo, remote, has_page):
    repo.write({"asv.conf.json": "{}"})
    repo.git("remote", "add", "origin", remote)
    expected = "https://example.invalid/team/kernels/commit/" if has_page else None
    assert commit_url(read_project(repo.path / "asv.conf.json")) == expected
