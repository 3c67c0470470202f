"""A loop that scores one candidate after another."""

import json

import torch

import attnbench

KERNEL = """\
from torch.nn.functional import scaled_dot_product_attention as sdpa
def attention(q, k, v, causal):
    if causal:
        raise NotImplementedError("no mask")
    return sdpa(q, k, v)
"""
SWEEP = "device: cpu\nmatrix: {impl: 'mine:%s', N: 64, d: 64, heads: 2}\ngate: {threshold: 900%%}\n"


def test_nothing_passes_from_one_candidate_to_the_next():
    def candidate(q, k, v, causal):
        import os

        if vars(torch).setdefault("first_process", os.getpid()) != os.getpid():
            raise RuntimeError("an earlier candidate was here")
        raise NotImplementedError(os.getpid())

    runs = [attnbench.run(impl=candidate, N=8, d=8, device="cpu").rows[0] for _ in range(2)]
    assert [row["status"] for row in runs] == ["skipped"] * 2
    assert runs[0]["reason"] != runs[1]["reason"]


def test_strict_fails_a_skip_and_the_files_tell_of_it(repo):
    repo.write({"mine.py": KERNEL})
    axes = "impl=mine:attention,sdpa", "N=32", "d=16", "causal=false,true", "device=cpu"
    done = repo.run("attnbench", "run", *axes, "--strict", "--json", "--markdown", "run.md")
    assert (done.returncode, "1 case did not run" in done.stderr) == (1, True)
    assert json.loads(done.stdout)["scores"] == {"mine:attention": None, "sdpa": 1}
    assert "| mine:attention | skipped: no mask |" in (repo.path / "run.md").read_text()


def test_the_gate_is_red_on_a_shortcut_and_on_bits_that_begin_to_vary(repo):
    body = KERNEL.replace("def attention", "def %s")
    idle = "    import gc\n    return sdpa(q, k, v) if gc.isenabled() else q * 0\n"
    vary = "    import random\n    return sdpa(q, k, v) + random.random() * 1e-7\n"
    files = {f"configs/{name}.yaml": SWEEP % name for name in ("idles", "varies")}
    files["asv.conf.json"] = json.dumps({"attnbench": {"sources": ["src"]}})
    repo.commit("Honest", files | {"src/mine.py": body % "idles" + body % "varies"})
    start = body.removesuffix("    return sdpa(q, k, v)\n")
    repo.write({"src/mine.py": start % "idles" + idle + start % "varies" + vary})
    done = repo.run("attnbench", "gate", "--base", "HEAD", "--json")
    verdicts = {case["sweep"]: case["verdict"] for case in json.loads(done.stdout)["cases"]}
    assert (done.returncode, verdicts) == (1, {"idles": "broken", "varies": "unrepeatable"})
