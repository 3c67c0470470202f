"""What results were measured on, and the names that they are filed under."""

import json
import platform
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from attnbench.core.errors import UsageError
from attnbench.core.results import FIRST_VERSION, Environment
from attnbench.measure import versions
from attnbench.measure.card import find_card


@cache
def probe_environment(python: str = sys.executable) -> Environment:
    found = _versions(python)
    card = find_card() if found["cuda"] else None
    return Environment(
        host=platform.node(),
        cpu=_cpu_model(),
        gpu=card.name if card else None,
        driver=card.driver if card else None,
        attnbench=versions.version_of("attnbench") or FIRST_VERSION,  # ours, whatever `python` has
        **found,
    )


def require_torch(python: str = sys.executable) -> None:
    if python == sys.executable and not find_spec("torch"):
        raise UsageError("torch is not installed, so results can be read here but not measured")


def machine_name(environment: Environment) -> str:
    """Holds the GPU's model, so that results of different models never share a series."""
    return _slug(f"{environment.host}-{environment.gpu or environment.cpu}")


def model_name(environment: Environment) -> str:
    """The part of a machine's name that its GPU, or else its CPU, gives."""
    return machine_name(replace(environment, host=""))


def name_this_machine(given: str | None) -> str:
    """`--machine` stands in for the host alone, so that no name can mix two models of GPU."""
    environment = probe_environment()
    if given is None:
        return machine_name(environment)
    return machine_name(replace(environment, host=given.removesuffix(model_name(environment))))


def environment_name(environment: Environment) -> str:
    parts = {
        "py": environment.python.rpartition(".")[0],
        "torch": environment.torch,
        "triton": environment.triton,
        "driver": environment.driver,
        "attnbench": None if environment.attnbench == FIRST_VERSION else environment.attnbench,
    }
    return _slug("-".join(name + version for name, version in parts.items() if version))


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", re.sub(r"\((R|TM)\)", "", text)).strip("-.")


def _versions(python: str) -> dict[str, Any]:
    if python == sys.executable:
        return versions.installed_versions()
    try:
        done = subprocess.run(
            [python, "-P", versions.__file__], capture_output=True, text=True, check=True
        )
        return dict(json.loads(done.stdout))
    except (OSError, subprocess.CalledProcessError, ValueError) as error:
        raise UsageError(f"{python} does not run as Python 3.11 or later: {error}") from None


def _cpu_model() -> str:
    model = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()
