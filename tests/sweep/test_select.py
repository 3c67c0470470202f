from collections import Counter
from contextlib import chdir
from pathlib import Path

import pytest

from attnbench.core.errors import UsageError
from attnbench.sweep.load import load_sweep
from attnbench.sweep.select import Shard, all_sweeps, find_sweeps, select_jobs, shipped_configs

SHIPPED = {path.stem: load_sweep(path, has_gpu=True) for path in all_sweeps(shipped_configs())}


@pytest.fixture
def find(tmp_path):
    for name in ["a.yaml", "my-b c.YML", ".hidden.yaml", "notes.md", "extra/long.yaml"]:
        (tmp_path / "configs" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "configs" / name).touch()
    (tmp_path / "a").mkdir()  # a folder that happens to have a sweep's name
    (tmp_path / "a.yaml").touch()
    with chdir(tmp_path):
        yield lambda *names: [str(path) for path in find_sweeps(names, Path("configs"))]


def test_names_files_and_folders(find):
    assert find() == find("configs") == ["configs/a.yaml", "configs/my-b c.YML"]
    assert find("a", "A", "configs/a.yaml") == ["configs/a.yaml"]
    assert find("a.yaml") == ["a.yaml"]
    assert find("my_b_c") == ["configs/my-b c.YML"]
    assert find("long") == find("extra") == find("extra/long") == ["configs/extra/long.yaml"]


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (["lnog"], "did you mean 'long'"),
        ([""], "no sweep or file"),
        (["x" * 5000], "no sweep or file"),
        (["./a"], "holds no sweep"),
        (["a", "a.yaml"], "rename one"),
    ],
)
def test_bad_names(find, names, advice):
    with pytest.raises(UsageError, match=advice):
        find(*names)


def test_globs_match_ids_with_or_without_the_sweep():
    def select(*globs):
        return [job.name for job in select_jobs(SHIPPED.values(), case_globs=globs)]

    one = "flash/forward/bf16/B1-H16-N16384-d128"
    assert select(one) == [f"{sweep}/{one}" for sweep in ("prefill", "scaling", "ragged")]
    assert select(f"scaling/{one}") == [f"scaling/{one}"]
    assert len(select("decode/*", "cpu/flash/*")) == 25 + 2
    assert select("flash") == []


@pytest.mark.parametrize("count", [1, 2, 7, 200])
def test_shards_are_even_whole_and_repeatable(count):
    sweeps = [SHIPPED["prefill"], SHIPPED["decode"]]
    shards = [select_jobs(sweeps, shard=Shard(k + 1, count)) for k in range(count)]
    everything = select_jobs(sweeps)
    assert Counter(job.name for shard in shards for job in shard) == Counter(
        job.name for job in everything
    )
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
    assert Shard(1, count).take(everything[::-1]) == shards[0][::-1]
    # Each cut parts the peers of one problem at most.
    problems = sum(len({job.case.problem for job in shard}) for shard in shards)
    assert problems <= 18 + 5 + count - 1


@pytest.mark.parametrize("text", ["0/2", "3/2", "1/0", "2", "a/b", "-1/2", ""])
def test_bad_shards(text):
    with pytest.raises(UsageError, match="K from 1 to N"):
        Shard.parse(text)


def test_the_shipped_sweeps_hold_the_standard_grid():
    for name, pass_ in [("prefill", "forward"), ("backward", "backward")]:
        assert {job.case.problem for job in SHIPPED[name].jobs} == {
            f"{pass_}/bf16/B{16384 // n}-H{2048 // d}-N{n}-d{d}{mask}"
            for n in (1024, 4096, 16384)
            for d in (64, 128, 256)
            for mask in ("", "/causal")
        }
    assert not SHIPPED["blocks"].gate.enabled
    assert [job.case.impl for job in SHIPPED["blocks"].jobs if not job.case.knobs] == [
        "flash",
        "flash-portable",
    ]
