from pathlib import Path

import pytest

from attnbench.measure.definitions import operator_finder
from attnbench.measure.supervisor import Supervisor
from attnbench.project.subject import Subject
from attnbench.sweep.load import load_sweep
from support import HAS_GPU


@pytest.fixture(scope="module")
def supervisor():
    with Supervisor(Subject.at([Path(__file__).parent / "subjects"])) as supervisor:
        yield supervisor


@pytest.fixture(scope="module")
def find_operator(supervisor):
    return operator_finder(lambda module: supervisor.subject)


@pytest.fixture
def measure(supervisor, find_operator, tmp_path, monkeypatch):
    """Keeps the worker after a wrong result: these kernels corrupt nothing, and a start is slow."""
    monkeypatch.setattr("attnbench.measure.supervisor.FAULTS", {"error", "timeout"})

    def measure(impl, axes, device="cpu", mistake=None):
        kwargs = "" if impl.startswith("own:") else f"mistake: {mistake or 'none'}"
        entry = f"{{call: '{impl}', kwargs: {{{kwargs}}}}}"
        own, impl = (f"{{mine: {entry}}}", "mine") if ":" in impl else ("{}", impl)
        path = tmp_path / "sweep.yaml"
        path.write_text(
            f"device: {device}\nimplementations: {own}\nmatrix: {{impl: {impl}, {axes}}}"
        )
        jobs = load_sweep(path, has_gpu=HAS_GPU, find=find_operator).jobs
        return [supervisor.measure(job, quick=True) for job in jobs]

    return measure
