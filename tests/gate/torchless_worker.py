"""A worker that starts in a moment, since its kernels state their time and compute nothing.

Imports, pinning and the watch on files are the real ones, which is what layouts put to the test.
"""

import os
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

boot = runpy.run_path(str(Path(__file__).parents[2] / "bench/attnbench/measure/worker/boot.py"))
boot["load_harness"]()

from attnbench.core.results import Ceilings, Errors, Measurement  # noqa: E402
from attnbench.measure.answer import Answer  # noqa: E402
from attnbench.measure.worker.files_used import newly_used_files  # noqa: E402
from attnbench.measure.worker.pinning import resolve  # noqa: E402


class Session:
    def __init__(self, subject, device):
        self.subject, self.trial, self.judge = subject, self, self

    def load(self, job, seed):
        keywords = {"causal": False, **dict(job.case.knobs)}
        kernel = resolve(self.subject, job.implementation.target, keywords)
        self.seconds = kernel(None, None, None, **keywords)
        self.timer = "cupti" if job.case.device == "cuda" else "wall"
        return False

    def start_judging(self, job):
        return None, []

    def check(self, answer, probe):
        return Errors(0, 0, 0)

    def round(self, is_warm):
        return [(self.seconds, Answer(0, None, {}))] * 20

    def host_round(self):
        return (1e-5,)

    def loop(self, heat_seconds, seconds):
        time.sleep(heat_seconds + seconds)
        return [self.seconds] * 20, None

    def figures(self):
        """Its back end tells which card it was given."""
        return Measurement(
            status="ok", timer=self.timer, backend=os.environ["CUDA_VISIBLE_DEVICES"]
        )

    settle = figures

    def ceilings(self):
        return Ceilings(bytes_per_second=1e12)

    def files_used(self):
        return newly_used_files()

    def __getattr__(self, request):
        return lambda *_, **__: None


sys.modules["torch"] = SimpleNamespace(OutOfMemoryError=MemoryError)
sys.modules["attnbench.measure.worker.session"] = SimpleNamespace(Session=Session)
sys.modules["attnbench.measure.worker.seal"] = SimpleNamespace(lifted=None)
sys.modules["attnbench.core.ruler"] = SimpleNamespace(Ruler=None)
boot["main"]()
