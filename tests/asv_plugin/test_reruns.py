"""Whatever is run again, or damaged, what was stored stays."""

import json
import math
import shutil

import pytest

from asv_plugin.projects import Project, case, kernel, sweep
from support import read_results


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("measured") / "repo")
    project.commit("Add the kernel", {**kernel(), **sweep(16, 32)})
    project.asv("run")
    return project


@pytest.fixture
def project(measured, tmp_path):
    copy = Project(tmp_path / "repo")
    shutil.rmtree(copy.path)
    shutil.copytree(measured.path, copy.path, ignore=shutil.ignore_patterns(".asv"))
    return copy


def test_a_changed_sweep_and_a_selection_keep_the_other_cases(project):
    before, values = project.stored(), project.asv_values()
    project.write(sweep(64, 48, 32))
    stub = project.path / "bench/suites/sweeps.py"
    stub.write_text(stub.read_text() + "# asv would drop the history for this comment\n")

    project.asv("run", "-b", "N48", "--record-samples")

    assert project.stored() == {**before, 48: project.stored()[48]}
    after = project.asv_values()
    assert math.isnan(after.pop(case(64)))  # not selected, which is no failure
    assert after == {**values, case(48): pytest.approx(project.stored()[48].seconds)}
    assert len(project.asv_rows()["attention.track_time"][11][1]) == len(
        project.stored()[48].samples
    )

    shown = project.asv("show", "HEAD")
    assert all(case(length) in shown for length in (16, 32, 48))


def test_quick_never_stands_over_a_full_measurement(project):
    before, values = project.stored(), project.asv_values()
    project.write(sweep(16, 48))

    project.asv("run", "--quick")

    assert len(project.stored()[48].samples) < len(before[16].samples)
    assert {n: project.stored()[n] for n in before} == before
    assert project.asv_values().items() >= values.items()
    assert "Measuring 1 of 1" in project.asv("run", "--skip-existing", "--dry-run")
    (stored,) = read_results(project.results)
    assert stored.quick == {("attention", case(48))}


def test_corrupt_files_are_named_and_stepped_over(project):
    values, result_file = project.asv_values(), project.result_file()
    (records,) = project.results.glob("*/records/*")
    with records.open("ab") as file:
        file.write(b'{"version":1,"kind":"case","sweep":"atten')
    stray = result_file.with_name("0badc0de-other.json")
    stray_records = records.with_name("0badc0de0000-other.jsonl")
    damaged = [result_file, stray, stray_records, result_file.with_name("machine.json")]
    damaged.append(project.results / "benchmarks.json")
    for path in damaged:
        path.write_bytes(b"\xff\x00{")

    printed = project.asv("publish")

    assert all(path.name in printed for path in (records, *damaged))
    assert project.asv_values() == values
    index = json.loads((project.path / "reports/html/asv/index.json").read_text())
    assert "attention.track_time" in index["benchmarks"]


def test_rm_is_not_undone_by_the_records_and_keeps_them(project):
    project.asv("rm", "-y", f"commit_hash={project.git('rev-parse', 'HEAD')}")
    assert not project.stored()
    assert len(list(project.results.glob("*/records/*.jsonl.removed"))) == 1


def test_shards_of_an_extra_sweep_merge_into_one_history(project, tmp_path):
    project.write(sweep(8, 24, 40, 56, name="extra/long-ones"))
    parts = []
    for index in (1, 2):
        project.configure(results_dir=f"part{index}")
        shard = {"ATTNBENCH_SWEEPS": "configs/extra", "ATTNBENCH_SHARD": f"{index}/2"}
        project.asv("run", "--machine", "pool", "-b", "long-ones", **shard)
        (stored,) = read_results(project.path / f"part{index}")
        parts.append(stored.results)
        shutil.copytree(project.path / f"part{index}", project.results, dirs_exist_ok=True)
    project.configure(results_dir="reports/results")

    assert [len(part) for part in parts] == [2, 2]
    (merged,) = (one for one in read_results(project.results) if one.machine.startswith("pool-"))
    assert merged.results == parts[0] | parts[1] and len(merged.results) == 4
    table = project.asv("compare", "HEAD", "HEAD", "--machine", "pool")
    assert table.count("long-ones.track_time") == 4 and "n/a" not in table
    assert "attention.track_time" in (project.results / "benchmarks.json").read_text()
