"""`pytest --attnbench SWEEP`. Every pytest run loads this module, so it imports nothing of ours."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("benchmark").addoption(
        "--attnbench",
        action="append",
        metavar="SWEEP",
        help="Run this attnbench sweep (a name, a file or a folder) in place of the tests.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if names := config.getoption("attnbench"):
        from attnbench.pytest_plugin.sweeps import SweepRun

        config.pluginmanager.register(SweepRun(config, names))
