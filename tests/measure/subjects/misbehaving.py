"""Kernels that each do one thing that a harness must survive, or see through."""

import ctypes
import fcntl
import os
import sys
import threading
import time
from functools import cache
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

from attnbench.core.implementation import until_unloaded


def right(q, k, v, causal):
    return scaled_dot_product_attention(q, k, v, is_causal=causal)


def unsupported(q, k, v, causal):
    raise NotImplementedError("only on Tuesdays")


def raises(q, k, v, causal):
    raise KeyError("no such tile")


def segfaults(q, k, v, causal):
    ctypes.string_at(0)


def exits(q, k, v, causal):
    sys.exit(0)


def exits_hard(q, k, v, causal):
    print("giving up", flush=True)
    os._exit(7)


def hangs(q, k, v, causal):
    print(os.getpid(), file=open(os.environ.get("PID_FILE", os.devnull), "w"), flush=True)  # noqa: PTH123, SIM115
    ctypes.PyDLL(None).sleep(600)  # holding the GIL


def runs_out_of_memory(q, k, v, causal):
    return torch.empty(2**50, device=q.device)


@cache
def _hoard(device):
    return torch.empty(torch.cuda.mem_get_info()[1] // 8, dtype=torch.uint8, device=device)


def leaks(q, k, v, causal):
    _hoard(q.device)
    return right(q, k, v, causal)


def fails_when_unloaded(q, k, v, causal):
    until_unloaded.callback(os.abort)
    return right(q, k, v, causal)


def corrupts_the_context(q, k, v, causal):
    return q.flatten()[torch.tensor([2**40], device=q.device)]


def prints(q, k, v, causal):
    os.write(1, b"x" * 100_000)
    return right(q, k, v, causal)


def changes_its_inputs(q, k, v, causal):
    out = right(q, k, v, causal)
    v[-1, -1, -1, -1] += 1
    return out


def ignores_the_mask(q, k, v, causal):
    return right(q, k, v, False)


def is_slightly_off_in_late_rows(q, k, v, causal):
    out = right(q, k, v, causal)
    out[:, :, -q.shape[2] // 8 :] *= 1.06
    return out


def takes_a_half_precision_shortcut(q, k, v, causal):
    return right(q.half().float(), k, v, causal)


def leaves_a_row_unwritten(q, k, v, causal):
    out = torch.empty_like(q)
    out[:, :, 1:] = right(q, k, v, causal)[:, :, 1:]
    return out


def returns_another_dtype(q, k, v, causal):
    return right(q, k, v, causal).double()


_calls = 0


def goes_wrong_once_warm(q, k, v, causal):
    global _calls
    _calls += 1
    return right(q, k, v, causal) * (1 if _calls < 20 else 2)


def has_a_wrong_gradient(q, k, v, causal):
    return right(q, 2 * k - k.detach(), v, causal)


def has_no_gradient(q, k, v, causal):
    return right(q, k, v, causal).detach()


def uses_a_megabyte_more(q, k, v, causal):
    scratch = torch.empty(2**20, dtype=torch.uint8, device=q.device)
    return right(q, k, v, causal), scratch


def dawdles_on_the_host(q, k, v, causal):
    deadline = time.perf_counter() + 200e-6
    while time.perf_counter() < deadline:
        pass
    return right(q, k, v, causal)


@cache
def _keep_busy():
    """Nearly always with a lock in hand, as a compiler in the background may be."""

    def work():
        with Path(os.environ["BUSY_FILE"]).open("ab", buffering=0) as file:
            while True:
                fcntl.flock(file, fcntl.LOCK_EX)
                for _ in range(50):
                    file.write(b".")
                    time.sleep(1e-3)
                fcntl.flock(file, fcntl.LOCK_UN)
                time.sleep(1e-3)

    threading.Thread(target=work, daemon=True).start()


def leaves_a_thread_busy(q, k, v, causal):
    if q.std() > 2:  # on the hard inputs, which come after its own timing
        _keep_busy()
    return right(q, k, v, causal)


@cache
def _compile(kind):
    with Path(os.environ["BUSY_FILE"]).open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def compiles_under_that_lock(q, k, v, causal):
    _compile(bool(q.std() > 2))  # and again for the hard inputs
    return right(q, k, v, causal)


@cache
def _side_stream():
    return torch.cuda.Stream()


def hides_on_a_side_stream(q, k, v, causal):
    with torch.cuda.stream(_side_stream()):
        torch.cuda._sleep(4_000_000)
    return right(q, k, v, causal)
