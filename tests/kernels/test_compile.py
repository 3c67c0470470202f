"""Every default kernel compiles, with no GPU, under the installed triton and the oldest one."""

import json
import os
import subprocess
import sys

import pytest

from kernels.cross_compile import GPUS
from support import ROOT, program_environment

OLDEST = os.environ.get("ATTNBENCH_OLDEST_TRITON")


def call(gpu, dim, q_len=4096, kv_len=None, dtype="bfloat16", **options):
    q_shape, k_shape = (2, 8, q_len, dim), (2, 4, kv_len or q_len, dim)
    return {"gpu": gpu, "q_shape": q_shape, "k_shape": k_shape, "dtype": dtype, **options}


SPILL_FREE = [
    call("sm_90", 64, causal=True),
    call("sm_90", 64, q_len=4000),
    call("sm_90", 128, dtype="float16"),
    call("sm_90", 128, causal=True, backward=True),
    call("sm_90", 128, q_len=1000, causal=True, window=300),
    call("sm_90", 64, causal=True, path="portable"),
    call("sm_90", 128, causal=True, path="portable"),
    call("sm_90", 128, q_len=1, kv_len=65536),
]
# The largest tiles of each kind, against the least shared memory.
MUST_FIT = [
    call("sm_90", 128, q_len=1000, backward=True),
    call("sm_90", 64, backward=True),
    call("sm_90", 256, backward=True),
    call("sm_90", 256, path="portable"),
    call("sm_80", 128, causal=True, backward=True),
    call("sm_120", 128, backward=True),
    call("sm_120", 256, backward=True),
    call("sm_120", 256, q_len=32, kv_len=65536),
    call("sm_120", 128, q_len=32, kv_len=65536),
    call("sm_120", 256, dtype="float32", backward=True),
]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(None, id="installed"),
        pytest.param(
            OLDEST,
            id="oldest",
            marks=pytest.mark.skipif(not OLDEST, reason="ATTNBENCH_OLDEST_TRITON is not set"),
        ),
    ],
)
def triton_environment(request):
    paths = [request.param, str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
    return program_environment({"PYTHONPATH": os.pathsep.join(filter(None, paths))})


def python(environment, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_kernels_fit_and_the_common_ones_do_not_spill(triton_environment):
    is_oldest = OLDEST and OLDEST in triton_environment["PYTHONPATH"]
    calls = SPILL_FREE + (MUST_FIT[:3] if is_oldest else MUST_FIT)  # there, Hopper's alone
    compiled = json.loads(
        python(triton_environment, "-m", "kernels.cross_compile", json.dumps(calls))
    )
    for each, kernels in zip(calls, compiled, strict=True):
        on_hopper = each["gpu"] == "sm_90" and "path" not in each and each["q_shape"][2] > 32
        assert kernels[0]["name"].startswith("hopper" if on_hopper else "portable"), each
        for kernel in kernels:
            assert kernel["shared_bytes"] <= GPUS[each["gpu"]].shared_bytes, (each, kernel)
            assert each not in SPILL_FREE or kernel["spilled_bytes"] == 0, (each, kernel)


def test_the_interpreter_runs_both_passes(triton_environment):
    script = (
        "from kernels.exactness import *;"
        "assert_exact(random_inputs(40, 70, 16, heads=1), causal=True)"
    )
    interpreted = {**triton_environment, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    python(interpreted, "-c", script)
