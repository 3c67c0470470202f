"""Runs calls for ncu to count. `measure.ncu.read_counts` relies on the order of the flushes."""

import torch

from attnbench.core.implementation import Call
from attnbench.measure.worker.timers import ColdStart


class CountedCalls(ColdStart):
    def __init__(self) -> None:
        super().__init__()
        with torch.cuda.profiler.profile():
            self.flush()  # shows the reader which stream is ours

    def run(self, call: Call) -> None:
        self.flush()
        with torch.cuda.profiler.profile():
            call()
            torch.cuda.synchronize()
            self.flush()  # drives out the writes that are still in L2, so that they are counted
