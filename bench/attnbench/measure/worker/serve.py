"""Answers the supervisor's requests, turning whatever goes wrong into a status."""

import importlib
import os
import sys
import traceback
from multiprocessing.connection import Connection
from operator import attrgetter

import torch

from attnbench.core.results import CaseFailed
from attnbench.measure.worker.loading import is_refusal
from attnbench.measure.worker.pinning import LONGEST_MESSAGE, describe_error, pin
from attnbench.measure.worker.session import Session
from attnbench.sweep.model import Job


def serve(channel_fd: int) -> None:
    channel = Connection(channel_fd)
    subject, device, surroundings = channel.recv()
    if surroundings:  # it was forked, perhaps long after its nursery started
        os.chdir(surroundings[0])
        os.environ.clear()
        os.environ.update(surroundings[1])
        importlib.invalidate_caches()
    pin(subject)
    session = Session(subject, device)
    job = None  # the latest
    while request := channel.recv():
        name, arguments = request
        job = next((each for each in arguments if isinstance(each, Job)), job)
        try:
            reply = attrgetter(name)(session)(*arguments)
        except BaseException as error:  # SystemExit too: the subject may call exit()
            traceback.print_exc()
            reply = _as_failure(error, is_skip=job is not None and is_refusal(subject, job, error))
        if isinstance(reply, CaseFailed):
            session.abandon()
        sys.stdout.flush()
        channel.send(reply)


def _as_failure(error: BaseException, *, is_skip: bool) -> CaseFailed:
    if isinstance(error, CaseFailed):
        return CaseFailed(*error.args)  # a copy, to let go of the frames' tensors
    message = " ".join(str(error).split())
    # By name, so as not to import triton for it.
    if (
        is_skip
        or isinstance(error, NotImplementedError)
        or type(error).__name__ == "OutOfResources"
    ):
        return CaseFailed("skipped", message[:LONGEST_MESSAGE] or "not implemented")
    if (
        isinstance(error, torch.OutOfMemoryError | MemoryError)
        or "can't allocate memory" in message
    ):
        return CaseFailed(
            "oom", ". ".join(message.split(". ")[:2])[:LONGEST_MESSAGE] or "out of memory"
        )
    return CaseFailed("error", describe_error(error))
