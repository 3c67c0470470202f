from pathlib import Path

import pytest

from attnbench.measure.supervisor import Supervisor
from attnbench.project.subject import Subject
from attnbench.sweep.load import load_sweep
from support import HAS_GPU

SHAPE = "d: 64, heads: 2"


@pytest.fixture(scope="module")
def supervisor():
    with Supervisor(Subject.at([Path(__file__).parent / "subjects"])) as supervisor:
        yield supervisor


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def measure(request, supervisor, tmp_path, monkeypatch):
    for name in ("HEAT_SECONDS", "LOOP_SECONDS", "COOLING_SECONDS", "ROUNDS_SECONDS"):
        monkeypatch.setattr(f"attnbench.measure.supervisor.{name}", 0.02)

    def measure(target, axes=""):
        form = "prepare" if ":prepares" in target else "call"
        own, impl = (f"{{it: {{{form}: '{target}'}}}}", "it") if ":" in target else ("{}", target)
        path = tmp_path / "sweep.yaml"
        length = "" if "requests" in axes else "N: 64, "
        matrix = f"{{impl: {impl}, {length}{SHAPE}, {axes}}}"
        path.write_text(f"device: {request.param}\nimplementations: {own}\nmatrix: {matrix}")
        (job,) = load_sweep(path, has_gpu=HAS_GPU).jobs
        return supervisor.measure(job)

    yield measure
    supervisor.close(keep_judge=True)
