"""Which threads count as a kernel that works before the clock. Its own calls are in `subjects/`."""

import sys
from contextlib import nullcontext
from queue import SimpleQueue
from threading import Thread

import pytest

from attnbench.core.results import CaseFailed
from attnbench.measure.worker.early_start import EarlyStart
from attnbench.project.subject import Subject

SOURCE = """
def serve(requests, answers):
    while request := requests.get():
        answers.put(request)
"""


@pytest.mark.parametrize("is_the_kernels", [False, True])
@pytest.mark.parametrize("is_woken", [False, True])
def test_a_thread_counts_if_it_is_the_kernels_and_runs(is_the_kernels, is_woken):
    requests, answers, sent = SimpleQueue(), SimpleQueue(), {}
    exec(SOURCE, sent)
    Thread(target=sent["serve"], args=(requests, answers)).start()
    early_start = EarlyStart(Subject(), sent if is_the_kernels else None)
    requests.put("the last call")
    answers.get()

    early_start.watch()
    if is_woken:
        requests.put("new values")
        answers.get()
    sys.setprofile(None)

    requests.put(None)
    is_caught = is_the_kernels and is_woken
    with pytest.raises(CaseFailed, match="serve ran") if is_caught else nullcontext():
        early_start.check()
