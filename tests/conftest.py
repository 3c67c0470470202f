import os

import pytest

from support import HAS_GPU, Repo

if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when triton is imported

SLOWEST = (
    "docs/test_walkthrough",
    "flash/",
    "gate/test_layouts",
    "gate/test_live",
    "measure/test_supervisor",
    "referee/",
    "tune/test_command",
    "workload/test_features",
)


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not item.nodeid.removeprefix("tests/").startswith(SLOWEST))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def build_cache(tmp_path_factory):
    os.environ["ATTNBENCH_BUILD_CACHE"] = str(tmp_path_factory.mktemp("builds"))


@pytest.fixture(autouse=True)
def seeded_inputs(monkeypatch):
    monkeypatch.setattr("attnbench.measure.supervisor.secrets.randbits", lambda bits: 7)


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")
