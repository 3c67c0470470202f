import json

import pytest

GOOD = "good/forward/fp32/B1-H2-N32-d16"


def test_it_calls_the_kernel_on_our_terminal_and_no_more_than_asked(project):
    project.write({"configs/broken.yaml": "matrix: ["})
    done = project.run("attnbench", "exec", GOOD, "--repeat", 2)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("chatter from the kernel") == 1 + 2


def test_a_ref_runs_that_commits_code_as_that_commit_names_it(project):
    sweep = (project.path / "configs/mixed.yaml").read_text().replace("mine:", "moved:")
    moved = "def good(q, k, v, causal):\n    raise ValueError('broken since')"
    project.commit(
        "Move", {"src/mine.py": None, "src/moved.py": moved, "configs/mixed.yaml": sweep}
    )

    old = project.run("attnbench", "exec", f"mixed/{GOOD}", "--ref", "HEAD~")
    assert old.returncode == 0, old.stderr
    assert "chatter from the kernel" in old.stdout
    assert project.git("status", "--porcelain") == ""

    new = project.run("attnbench", "exec", "good/*")
    assert new.returncode == 1
    assert "broken since" in new.stderr


def test_the_work_tree_is_built_first_in_a_copy_and_can_be_traced(project):
    config = '{"attnbench": {"sources": ["src"]}, "build_command": ["cp src/mine.in src/mine.py"]}'
    source = "def good(q, k, v, causal):\n    print('freshly built')\n    return -q"
    project.write({"asv.conf.json": config, "src/mine.in": source})
    done = project.run("attnbench", "exec", GOOD, "--repeat", 3, "--trace", "../trace.json")
    assert "freshly built" in done.stdout, done.stderr
    events = json.loads((project.path.parent / "trace.json").read_text())["traceEvents"]
    spans = [event["name"] for event in events if event["ph"] == "X"]
    assert (spans.count("attnbench call"), spans.count("aten::neg")) == (3, 3)
    assert project.git("diff", "--name-only") == "asv.conf.json"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["g*"], 2, f"mixed/{GOOD}"),
        (["nothing"], 2, "no case matches"),
        ([GOOD, "--sweep", "hang"], 2, "no case matches"),
        ([GOOD, "--ref", "nowhere"], 2, "names no commit"),
        (["impl=sdpa,naive", "N=8", "d=8"], 2, "matches 2 cases"),
        (["card/*"], 3, "needs a GPU"),
    ],
)
def test_refusals(shared_project, arguments, status, message):
    done = shared_project.run("attnbench", "exec", *arguments, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == status
    assert message in done.stderr
