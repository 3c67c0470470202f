"""Every default kernel compiles, with no GPU, under the installed triton and the oldest one."""

import json
import os
import subprocess
import sys

import pytest

from flash.cross_compile import GPUS
from flash.drawn_calls import drawn_call
from flash.sass import overwritten_operands, unset_registers
from flash.test_search import SEEDS
from support import ROOT, program_environment

OLDEST = os.environ.get("ATTNBENCH_OLDEST_TRITON")


def call(gpu, dim, q_len=4096, kv_len=None, dtype="bfloat16", **options):
    q_shape, k_shape = (2, 8, q_len, dim), (2, 4, kv_len or q_len, dim)
    return {"gpu": gpu, "q_shape": q_shape, "k_shape": k_shape, "dtype": dtype, **options}


def packed(dim, page_size, q_len=4096, **options):
    return call("sm_90", dim, causal=True, **options) | {
        "q_shape": (q_len, 16, dim),
        "k_shape": (64, page_size, 1 if dim == 576 else 4, dim),
    }


# Their inner loops must not spill.
COMMON = [
    call("sm_90", 64, causal=True),
    call("sm_90", 128, dtype="float8_e4m3fn"),
    packed(128, 16, dtype="float16"),
    packed(128, 16, q_len=16384),  # three warp groups
    packed(576, 64, q_len=2, value_dim=512),
]
RARER = [
    call("sm_90", 192, q_len=1000, value_dim=128, causal=True, window=300, softcap=30, sinks=True),
    call("sm_90", 256, value_dim=128),
    # Small tiles: two on a multiprocessor, with seven heads each; and too wide to be two.
    call("sm_90", 96, causal=True) | {"q_shape": (13, 14, 88, 96), "k_shape": (13, 2, 391, 96)},
    call("sm_90", 256, q_len=40, dtype="float8_e4m3fn"),
    call("sm_90", 128, q_len=1, kv_len=65536),
]
GRADIENTS = [
    call("sm_90", 128, q_len=8192, causal=True, backward=True),
    call("sm_90", 256, backward=True),
]
# What a call may say of each pair, and the widest heads.
PAIRS = [
    call("sm_90", 128, q_len=8192, mask=(1, 1), bias=("bfloat16", 8192), backward=True),
    call("sm_90", 512, q_len=1000, alibi=True, dropout=0.1, backward=True),
]
# Operands of two widths, which ptxas 12.8 gets wrong in tiles of 64 rows.
MIXED = [
    call("sm_90", 64, q_len=16, kv_len=900, kv_dtype="float8_e4m3fn"),
    call("sm_90", 32, q_len=300, value_dim=16, dtype="float32", backward=True),
]
# The largest portable tiles of each kind, against the least memory.
PORTABLE = [
    call("sm_80", 128, causal=True),
    call("sm_89", 128, mask=(1, 1), bias=("float32", 4096)),
    call("sm_90", 576, q_len=64, value_dim=512, is_latent=False),
    call("sm_90", 256, path="portable", bias=("float32", 4096), backward=True),
    call("sm_100", 64, dtype="float32", backward=True),
    call("sm_89", 128, dtype="float32", backward=True),
    call("sm_90", 128, dtype="float32", bias=("float32", 4096), backward=True),
    call("sm_100", 576, q_len=64, value_dim=512),
    call("sm_120", 256, backward=True),
    call("sm_120", 512, q_len=300, mask=(1, 1), backward=True),
    call("sm_120", 256, q_len=32, kv_len=65536),
    call("sm_120", 128, q_len=32, kv_len=65536),
]
EACH_KERNEL = [COMMON[2], PAIRS[0], MIXED[0]]
OTHERS = [
    each
    for each in COMMON + RARER + GRADIENTS + PAIRS + MIXED + PORTABLE
    if each not in EACH_KERNEL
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


def compile_soundly(environment, calls):
    """Each call with its kernels, which fit their GPU, and show none of the faults of ptxas."""
    compiled = json.loads(python(environment, "-m", "flash.cross_compile", json.dumps(calls)))
    for each, kernels in zip(calls, compiled, strict=True):
        for kernel in kernels:
            assert kernel["shared_bytes"] <= GPUS[each["gpu"]].shared_bytes, (each, kernel)
            assert kernel["tensor_memory_columns"] <= 512, (each, kernel)
            assert not kernel["overwritten_operands"], (each, kernel)
            assert not kernel["unset_registers"], (each, kernel)
        yield each, kernels


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param(EACH_KERNEL, id="each kernel"),
        pytest.param(OTHERS, id="others", marks=pytest.mark.thorough),
    ],
)
def test_kernels_fit_and_the_common_ones_do_not_spill(triton_environment, calls):
    for each, kernels in compile_soundly(triton_environment, calls):
        path = "portable" if each in PORTABLE + MIXED or each["q_shape"][2] == 1 else "hopper"
        (forward,) = (kernel for kernel in kernels if kernel["name"] == f"{path}_forward")
        assert each not in COMMON + RARER or set(forward["spills"]) == {0}, (each, forward)
        assert not any(kernel["is_serialised"] for kernel in kernels), (each, kernels)


def test_any_mix_of_features_has_a_plan():
    script = (
        "from flash.cross_compile import launches_of;"
        "from flash.drawn_calls import drawn_call;"
        "print(min(len(launches_of(**drawn_call(seed))) for seed in range(600)))"
    )
    assert int(python(program_environment({"PYTHONPATH": str(ROOT / "tests")}), "-c", script)) > 0


@pytest.mark.thorough
@pytest.mark.parametrize("seed", SEEDS)
def test_any_mix_of_features_compiles(triton_environment, seed):
    ((_, kernels),) = compile_soundly(triton_environment, [drawn_call(seed)])
    assert kernels


def listing(lines):
    return "\n".join(f"/*{16 * index:04x}*/ {line} ;" for index, line in enumerate(lines))


def test_a_register_that_nothing_sets_is_found():
    lines = ["ULDC.64 UR4, c[0x0][0x228]", "UIADD3 UR6, UR5, UR7, URZ"]
    assert unset_registers(listing(lines)) == ["7"]


def test_an_operand_that_is_overwritten_in_flight_is_found():
    lines = [
        "HGMMA.64x64x16.F32.BF16 R24, R4, gdesc[UR4], R24, gsb0",
        "@P0 BRA 0x30",
        "WARPGROUP.DEPBAR.LE gsb0, 0x0",
        "MOV R5, RZ",
        "WARPGROUP.DEPBAR.LE gsb0, 0x0",
        "MOV R6, RZ",
    ]
    assert overwritten_operands(listing(lines)) == [0x30]


def test_the_interpreter_runs_both_passes(triton_environment):
    script = (
        "from flash.exactness import *;"
        "assert_exact(random_inputs(40, 70, 16, heads=1), causal=True)"
    )
    interpreted = {**triton_environment, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    python(interpreted, "-c", script)
