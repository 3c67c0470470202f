import os

import pytest

from support import HAS_GPU, Repo

if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when triton is imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def build_cache(tmp_path_factory):
    os.environ["ATTNBENCH_BUILD_CACHE"] = str(tmp_path_factory.mktemp("builds"))


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")
