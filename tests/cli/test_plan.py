import json
import sys


def test_plan_lists_every_sweep_at_the_top(shared_project):
    done = shared_project.run("attnbench", "plan", "--json")
    document = json.loads(done.stdout)
    assert (done.returncode, document["version"], len(document["cases"])) == (0, 1, 6)
    assert document["cases"][0] == {
        "sweep": "card",
        "id": "sdpa/forward/bf16/B1-H8-N256-d64",
        "op": "softmax",
        "impl": "sdpa",
        "device": "cuda",
        "pass": "forward",
        "dtype": "bf16",
        "batch": 1,
        "heads": 8,
        "kv_heads": 8,
        "seq_len": 256,
        "kv_len": 256,
        "head_dim": 64,
        "causal": False,
        "window": None,
        **dict.fromkeys(["requests", "inputs", "model", "tp", "scale", "softcap", "score", "mask"]),
        "top_k": None,
        **dict.fromkeys(["head_dim_v", "page_size", "shared_prefix", "kv_dtype", "timing"]),
        "sinks": False,
        "latent": False,
        "knobs": {},
        "layers": None,
        "inputs_digest": None,
        "flops": 4 * 8 * 256**2 * 64,
    }


def test_a_users_mask_is_counted_by_running_it(repo):
    masks = "mask: ['masks:every_other_key', 'masks:absent']"
    repo.write(
        {
            "masks.py": "def every_other_key(b, h, row, key): return key % 2 == 0",
            "s.yaml": f"matrix: {{impl: flex, N: 100, d: 16, heads: 2, {masks}}}",
        }
    )
    done = repo.run("attnbench", "plan", "s.yaml", "--json")
    assert [case["flops"] for case in json.loads(done.stdout)["cases"]] == [4 * 2 * 5000 * 16, None]
    assert "masks has no absent" in done.stderr


def test_globs_and_shards_narrow_it(shared_project):
    def planned(shard):
        done = shared_project.run("attnbench", "plan", "mixed", "--case", "g*", "--shard", shard)
        return [line.strip() for line in done.stdout.splitlines() if line.startswith(" ")]

    [first], [second] = planned("1/2"), planned("2/2")
    assert {first.split("/")[0], second.split("/")[0]} == {"good", "greedy"}
    done = shared_project.run("attnbench", "plan", "--shard", "0/2")
    assert (done.returncode, done.stdout) == (2, "")
    assert "K from 1 to N" in done.stderr


def test_every_broken_sweep_is_named(project):
    project.write({"configs/a.yaml": "matrix:\n  imp: sdpa", "configs/b.yml": "\n\ndevice: tpu"})
    done = project.run("attnbench", "plan", "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert "configs/a.yaml:2: unknown key 'imp': did you mean 'impl'?" in done.stderr
    assert "configs/b.yml:" in done.stderr
    assert "Traceback" not in done.stderr


def test_plan_imports_nothing_slow(shared_project):
    done = shared_project.run(sys.executable, "-X", "importtime", "-m", "attnbench", "plan")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "yaml" in imported
    # asv is needed, as it reads the project's configuration.
    assert not imported & {"torch", "triton", "numpy", "scipy", "plotly"}
