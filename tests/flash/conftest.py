import pytest
import torch
from triton.runtime import interpreter

from attnkernels.replay import recordings


@pytest.fixture(autouse=True)
def return_cached_memory():
    """The float64 references are large, and parallel workers share the card."""
    yield
    torch.cuda.empty_cache()


@pytest.fixture(autouse=True)
def nothing_to_replay():
    """Another test may have planned the same call in another way."""
    recordings.clear()


@pytest.fixture
def lazy_shift(monkeypatch):
    """Lets flat scores keep their shift, though a test's call is too short to gain by it."""
    monkeypatch.setattr("attnkernels.hopper.forward_plan.WORK_WORTH_A_LAZY_SHIFT", 0)
    monkeypatch.setattr("attnkernels.dispatch._plans", {})


@pytest.fixture
def fused_launches(monkeypatch, caplog):
    """Fuses dQ though a test's few tiles leave the card idle. Counts the launches that did."""
    monkeypatch.setattr("attnkernels.hopper.backward_plan.FUSE_FROM_BUSY", 0)
    monkeypatch.setattr("attnkernels.dispatch._plans", {})
    caplog.set_level("DEBUG", "attnkernels.tiles")
    return lambda: sum(message.startswith("qkv ") for message in caplog.messages)


@pytest.fixture(autouse=True)
def quicker_interpreter(monkeypatch):
    """It patches triton.language anew at every call of a helper, which takes half of its time."""
    launch, patch = interpreter.GridExecutor.__call__, interpreter._patch_lang
    patched = {}

    def launch_afresh(*arguments, **keywords):
        patched.clear()
        return launch(*arguments, **keywords)

    def patch_once(function):
        if function.__module__ not in patched:
            patched[function.__module__] = patch(function)
        return patched[function.__module__]

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
