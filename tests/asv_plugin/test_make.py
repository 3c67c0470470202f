"""`make bench` on an offline machine whose Python is a virtual environment's."""

import shutil

import pytest

from asv_plugin.projects import copy_attnbench, make_venv

SWEEP = """\
device: cpu
implementations: {wrong: "wrong:forward"}
matrix: {impl: [naive, wrong], seq_len: 16, head_dim: 16}
"""


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_bench_borrows_torch_and_publishes_even_after_a_failure(repo, tmp_path):
    copy_attnbench(repo)
    wrong = "def forward(q, k, v, causal):\n    return q + 1\n"
    repo.commit("Start", {"configs/cpu.yaml": SWEEP, "kernels/wrong.py": wrong})
    offline = {"PIP_NO_INDEX": "1", "ATTNBENCH_SWEEPS": "cpu"}
    outer = make_venv(tmp_path / "outer")
    outer.with_name("deno").write_text("the outer one")

    done = repo.run("make", "bench", f"PYTHON={outer}", "VENV=.venv", env=offline)

    page = repo.path / "reports" / "html" / "index.html"
    assert f"Dashboard: {page}" in done.stdout, done.stdout + done.stderr
    assert page.is_file() and done.returncode != 0 and "wrong: " in done.stdout
    assert not list((repo.path / ".venv").glob("lib/*/site-packages/torch"))
    assert (repo.path / ".venv" / "bin" / "deno").read_text() == "the outer one"
    where = repo.run(".venv/bin/python", "-c", "import attnbench; print(attnbench.__file__)")
    assert where.stdout.startswith(str(repo.path))
    assert not repo.git("status", "--porcelain")
