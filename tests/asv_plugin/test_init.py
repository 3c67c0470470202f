import json
import re

import pytest

from asv_plugin.projects import kernel, sweep
from attnbench.project.config import read_project
from attnbench.project.scaffold import plan_scaffold
from attnbench.project.workflows import workflow_files
from support import ROOT, read_results


def contents(repo):
    files = (path for path in repo.path.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(repo.path)): path.read_text("latin-1") for path in files}


def init(repo, *arguments, status=0):
    done = repo.run("attnbench", "init", *arguments)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def test_init_writes_a_project_that_plans_and_then_overwrites_nothing(repo):
    repo.write({"lib/mypkg/__init__.py": ""})
    init(repo, "--sources", "lib")
    assert read_project(repo.path / "asv.conf.json").source_roots == (repo.path / "lib",)
    assert json.loads(repo.run("attnbench", "plan", "--json").stdout)["cases"]
    assert contents(repo)["bench/suites/sweeps.py"] == (ROOT / "bench/suites/sweeps.py").read_text()

    repo.write({name: f"{text}\n" for name, text in contents(repo).items()})
    edited = contents(repo)
    printed = init(repo, "--workflows", "--sources", ".")
    assert contents(repo) == edited | workflow_files()
    assert "kept  asv.conf.json" in printed and 'set its "sources" to ["."]' in printed


@pytest.mark.parametrize("theirs", ['{"version": 1, "repo": "."}', "not even JSON"])
def test_another_configuration_is_kept_and_told_what_it_lacks(repo, theirs):
    repo.write({"asv.conf.json": theirs, "benchmarks/__init__.py": "# theirs"})
    before = contents(repo)
    assert '"plugins": [".attnbench.asv_plugin"]' in init(repo)
    assert contents(repo).items() > before.items()
    assert not (repo.path / "benchmarks" / "sweeps.py").exists()  # it would break their suite


def test_folders_that_are_in_use_are_not_taken_over(repo):
    repo.write({"configs/train.yaml": "lr: 1", "reports/html/paper.html": ""})
    scaffold = plan_scaffold(repo.path / "configs", [])
    config = json.loads(scaffold.files["asv.conf.json"])
    assert scaffold.root == repo.path
    assert config["html_dir"] == "reports/attnbench/html"
    assert f"{config['attnbench']['configs']}/attention.yaml" in scaffold.files
    assert not any(name.startswith("configs/") for name in scaffold.files)


@pytest.mark.parametrize(
    ("file", "source"),
    [("src/pkg/a.py", "src"), ("kernels/a.py", "kernels"), ("kernels/__init__.py", ".")],
)
def test_sources_are_guessed(repo, file, source):
    repo.write({file: ""})
    config = json.loads(plan_scaffold(repo.path, []).files["asv.conf.json"])
    assert config["attnbench"]["sources"] == [source]


def test_a_project_in_a_subfolder_with_asvs_own_syntax(repo):
    ours = "plugins: ['.attnbench.asv_plugin'], environment_type: 'attnbench', branches: ['HEAD']"
    config = f"{{version: 1, repo: '..', /* json5 */ {ours}, attnbench: {{sources: ['../src']}},}}"
    repo.write({"asv_bench/asv.conf.jsonc": config, **kernel("if n == 16: print('said', n)")})

    def run(*command):
        done = repo.run("env", "-C", "asv_bench", *command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("attnbench", "init", "--sources", "../src", "--workflows")
    assert not list(repo.path.rglob("asv.conf.json"))
    history = (repo.path / ".github/workflows/attnbench-history.yml").read_text()
    assert "working-directory: asv_bench" in history and "asv_bench/results/*/records" in history
    nightly = (repo.path / ".github/workflows/attnbench-nightly.yml").read_text()
    assert "hashFiles('asv_bench/configs/extra/" in nightly

    tagged = repo.commit("Start", {f"asv_bench/{name}": text for name, text in sweep(16).items()})
    repo.git("tag", "--annotate", "--message=First", "v1")
    repo.commit("Go on", kernel("raise RuntimeError"))
    printed = run("asv", "run", "TAGS", "--quick", "--show-stderr", "--durations")
    assert "said 16" in printed and re.search(r"attention.track_time +[\d.]+m?s\b", printed)
    assert [stored.commit.hash for stored in read_results(repo.path / "asv_bench/results")] == [
        tagged
    ]
    gate = repo.run("env", "-C", "asv_bench", "attnbench", "gate", "--base", "v1")
    assert gate.returncode == 1 and "the head fails" in gate.stdout

    run("attnbench", "report")
    before = contents(repo)
    refused = repo.run("attnbench", "report", "--results", "src", "--out", "asv_bench/html")
    assert "holds no results" in refused.stderr and contents(repo) == before


def test_bad_places_are_refused_before_anything_is_written(repo):
    assert "not a folder" in init(repo, "--sources", "nowhere", status=2)
    assert "outside the repository" in init(repo, "--sources", "..", status=2)
    (repo.path / ".git").rename(repo.path.parent / "gone")
    assert "needs a git repository" in init(repo, status=2)
    assert not contents(repo)
