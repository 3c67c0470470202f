"""Times flash and SDPA cold, warm and sustained, beside `do_bench`, 30 calls and a plain loop.

    python tools/timing_modes.py

It exits with 1 if a case does not run, or a sustained time is over 3% from the plain loop's.
Without a GPU it only tries itself, on small shapes, and no figure means anything.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import attnbench
from attnbench.measure.environment import probe_environment
from attnbench.text import units
from attnbench.text.wording import change

ON_GPU = probe_environment().gpu is not None
OURS = "flash" if ON_GPU else "naive"
HEADS, HEAD_DIM = 16, 128
# Batch and length. The short one fits in L2, and the long one meets the power cap.
SHORT, LONG = ((1, 1536), (4, 4096)) if ON_GPU else ((1, 32), (1, 64))
CASES = [(OURS, SHORT), ("sdpa", LONG), (OURS, LONG)]
LOOP, LOOP_SECONDS, LOOP_AGREEMENT, REST_SECONDS = "a plain loop", 3, 0.03, 0.5
PAPERS_CALLS = 30

Call = Callable[[], object]


def other_timers() -> dict[tuple[str, int], dict[str, float]]:
    """Each timer's seconds, by implementation and length."""
    import torch
    from torch.utils.benchmark import Timer
    from triton.testing import do_bench

    import attnkernels

    def plain_loop(call: Call) -> float:
        calls, began = 0, time.perf_counter()
        while time.perf_counter() - began < LOOP_SECONDS:
            call()
            calls += 1
        if ON_GPU:
            torch.cuda.synchronize()
        return (time.perf_counter() - began) / calls

    timers: dict[str, Callable[[Call], float]] = {
        "30 calls": lambda call: Timer("f()", globals={"f": call}).timeit(PAPERS_CALLS).mean
    }
    if ON_GPU:
        timers["do_bench"] = lambda call: do_bench(call, return_mode="median") / 1e3
    functions = {
        OURS: getattr(attnkernels, f"{OURS}_attention"),
        "sdpa": torch.nn.functional.scaled_dot_product_attention,
    }
    torch.set_num_threads(1)  # as in a worker on a CPU
    kind = {"device": "cuda", "dtype": torch.bfloat16} if ON_GPU else {}
    found: dict[tuple[str, int], dict[str, float]] = {}
    for impl, (batch, length) in CASES:
        call = partial(functions[impl], *torch.randn(3, batch, HEADS, length, HEAD_DIM, **kind))
        call()
        for name, timer in (timers | ({LOOP: plain_loop} if length == LONG[1] else {})).items():
            time.sleep(REST_SECONDS)
            found.setdefault((impl, length), {})[name] = timer(call)
    return found


def main() -> bool:
    # In a process that ends, as nothing else may hold the card while attnbench times.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        others = pool.submit(other_timers).result()
    cases = [
        {"impl": impl, "batch": batch, "N": length}
        | {"timing": ["cold", "warm", *["sustained"] * (length == LONG[1])]}
        for impl, (batch, length) in CASES
    ]
    results = attnbench.run(impl=OURS, heads=HEADS, d=HEAD_DIM, include=cases)
    agreed = True
    for row in results.rows:
        if row["status"] != "ok":
            print(f"{row['id']}: {row['status']}: {row['reason']}")
            agreed = False
            continue
        ours, theirs = row["seconds"], others[row["impl"], row["seq_len"]]
        print(f"{row['id']}: {units.seconds(ours)} by {row['timer']}")
        for name, seconds in theirs.items():
            print(f"  {change(ours / seconds)} on {name}, which gives {units.seconds(seconds)}")
        if row["timing"] == "sustained" and ON_GPU:
            print(f"  {units.energy(row['joules'])} a call, at {row['conditions']['sm_mhz']} MHz")
            agreed &= abs(ours / theirs[LOOP] - 1) <= LOOP_AGREEMENT
    return agreed


if __name__ == "__main__":
    sys.exit(not main())
