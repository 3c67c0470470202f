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
channel, lifeline = map(int, sys.argv[1:])
boot["die_with_parent"](lifeline)
boot["load_harness"]()

from attnbench.core.results import Ceilings, Measurement  # noqa: E402
from attnbench.measure.worker.files_used import newly_used_files  # noqa: E402
from attnbench.measure.worker.pinning import resolve  # noqa: E402


class Session:
    def __init__(self, subject, device):
        self.subject = subject

    def load(self, job, seed):
        keywords = {"causal": False, **dict(job.case.knobs)}
        kernel = resolve(self.subject, job.implementation.target, keywords)
        self.seconds = kernel(None, None, None, **keywords)
        self.timer = "cupti" if job.case.device == "cuda" else "wall"
        return self.finish(), False

    def round(self):
        return (self.seconds,) * 20

    def host_round(self):
        return (1e-5,)

    def loop(self, heat_seconds, seconds):
        time.sleep(heat_seconds + seconds)
        return self.round()

    def finish(self):
        """Its back end tells which card it was given."""
        return Measurement(
            status="ok", timer=self.timer, backend=os.environ["CUDA_VISIBLE_DEVICES"]
        )

    def ceilings(self):
        return Ceilings(bytes_per_second=1e12)

    def files_used(self):
        return newly_used_files()

    def __getattr__(self, request):
        return lambda **_: None


sys.modules["torch"] = SimpleNamespace(OutOfMemoryError=MemoryError)
sys.modules["attnbench.measure.worker.session"] = SimpleNamespace(Session=Session)

from attnbench.measure.worker.serve import serve  # noqa: E402

serve(channel)
