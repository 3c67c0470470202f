import json
import sys
from statistics import median
from types import SimpleNamespace

import pytest

from attnbench.pytest_plugin.sweeps import ReplayClock

GOOD = "mixed::good/forward/fp32/B1-H2-N32-d16"


def run_pytest(repo, *arguments, **env):
    return repo.run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments, env=env)


@pytest.fixture(scope="module")
def saved(shared_project):
    shared_project.write({"test_theirs.py": "def test_theirs():\n    raise SystemExit"})
    arguments = ["--attnbench", "mixed", "--attnbench", "card", "-k", "not greedy", "-rsf"]
    saving = ["--benchmark-autosave", "--benchmark-save-data"]
    done = run_pytest(shared_project, *arguments, *saving, CUDA_VISIBLE_DEVICES="")
    [file] = shared_project.path.glob(".benchmarks/*/*.json")
    return done, file


def test_cases_are_tests_and_k_selects_them(saved):
    done, _ = saved
    assert "1 failed, 2 passed, 2 skipped, 1 deselected" in done.stdout
    assert "FAILED mixed::wrong/" in done.stdout
    assert "benchmark 'mixed: forward/fp32/B1-H2-N32-d16': 2 tests" in done.stdout


def test_saved_times_are_the_workers_samples(saved):
    [good] = [b for b in json.loads(saved[1].read_text())["benchmarks"] if b["fullname"] == GOOD]
    assert good["params"]["seq_len"] == 32
    flops = 4 * 2 * 32**2 * 16
    assert median(good["stats"]["data"]) == pytest.approx(
        flops / good["extra_info"]["flops_per_second"]
    )


def test_compare_fail_catches_a_slower_kernel(saved, shared_project):
    arguments = ["--attnbench", "configs/mixed.yaml", "-k", "good"]
    compare = ["--benchmark-compare", "--benchmark-compare-fail=median:0.05"]
    done = run_pytest(shared_project, *arguments, *compare, DELAY="0.2", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "Performance has regressed" in done.stderr


def test_runs_on_different_gpus_are_not_compared(saved, project):
    document = json.loads(saved[1].read_text())
    document["machine_info"]["attnbench"]["gpu"] = "Another Card"
    project.write({f".benchmarks/{saved[1].parent.name}/0001_other.json": json.dumps(document)})
    done = run_pytest(project, "--attnbench", "mixed", "--benchmark-compare")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "the saved run had Another Card" in done.stderr


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--benchmark-min-rounds=5", "does not apply"),
        ("--benchmark-cprofile=tottime", "attnbench exec"),
        ("--benchmark-group-by=param:nothing", "an axis that every case has"),
        ("--benchmark-compare-fail=min:5%", "a saved run of these cases"),
        ("--benchmark-json=configs/mixed.yaml", "would be overwritten"),
    ],
)
def test_an_option_that_cannot_apply_is_refused_before_any_case(project, option, message):
    done = run_pytest(project, "--attnbench", "mixed", option)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert message in done.stderr and "passed" not in done.stdout


def test_compare_fail_catches_a_case_that_is_no_longer_timed(saved, project):
    document = json.loads(saved[1].read_text())
    lost = run_pytest(project, "--attnbench", "card", "--co", "-q").stdout.splitlines()[0]
    document["benchmarks"][0]["fullname"] = lost
    project.write({f".benchmarks/{saved[1].parent.name}/0001_gpu.json": json.dumps(document)})
    compare = ["--benchmark-compare", "--benchmark-compare-fail=min:5%"]
    done = run_pytest(project, "--attnbench", "card", *compare, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and "the saved run timed it" in done.stdout


def test_a_bad_sweep_is_a_usage_error(project):
    done = run_pytest(project, "--attnbench", "mixd")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "did you mean 'mixed'" in done.stderr


def test_another_plugins_benchmark_fixture_is_refused_in_one_line(project):
    plugin = """import pytest
class Stopwatch:
    pass
class Plugin:
    @pytest.fixture
    def benchmark(self):
        return Stopwatch()
@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    config.pluginmanager.register(Plugin())"""
    project.write({"rival.py": plugin})
    done = run_pytest(project, "-p", "rival", "--attnbench", "mixed")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert done.stdout.count("`rival` has replaced it") == 1


def test_other_runs_load_only_the_option(project):
    test = """import sys
def test_theirs():
    assert {name for name in sys.modules if name.startswith(("attn", "torch"))} == {
        "attnbench", "attnbench.pytest_plugin"
    }"""
    project.write({"test_theirs.py": test})
    assert " 1 passed in " in run_pytest(project).stdout


def test_the_clock_gives_each_sample_back():
    clock, seen = ReplayClock(), []

    def pedantic(step, rounds, iterations):
        for _ in range(rounds):
            started = clock.device_time()
            step()
            seen.append(clock.device_time() - started)

    clock.replay(SimpleNamespace(pedantic=pedantic), [8e-6, 2.0, 9e-6])
    assert seen == pytest.approx([8e-6, 2.0, 9e-6])
