"""The real launch path, down to the bytes that reach a stand-in for CUDA's driver."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import triton.backends.nvidia

from support import program_environment

HERE = Path(__file__).parent
KERNELS = {
    "hopper": {
        "hopper_forward",
        "merge_splits",
        "statistics_from_output",
        "hopper_backward",
        "scale_dq",
        "sum_shares",
    },
    "portable": {"portable_forward"},
    "decode": {"portable_forward", "merge_splits"},
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    headers = Path(triton.backends.nvidia.__file__).with_name("include")
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{headers}"]
    library = folder / "libcuda.so.1"
    subprocess.run(["cc", *options, HERE / "stand_in_driver.c", "-o", library], check=True)
    (folder / "libcuda.so").symlink_to(library)
    variables = {"LD_PRELOAD": str(library), "TRITON_LIBCUDA_PATH": str(folder)}
    done = subprocess.run(
        [sys.executable, "-P", HERE / "stand_in_launches.py"],
        env=program_environment(variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("call", KERNELS)
def test_the_driver_gets_the_bytes_that_triton_would_give_it(found, call):
    launches, _ = found[call]
    assert {launch["kernel"] for launch in launches} == KERNELS[call]
    for launch in launches:
        assert launch["ours"] == [launch["tritons"]] * 2, launch["kernel"]
    # Four calls differ in an address or a stride, each is on two streams, and it must show.
    assert len({launch["tritons"] for launch in launches}) >= 8


@pytest.mark.parametrize("call", KERNELS)
def test_only_the_first_launch_goes_through_tritons_dispatch(found, call):
    launches, _ = found[call]
    dispatches = Counter()
    for launch in launches:
        dispatches[launch["kernel"]] += launch["dispatches"]
    assert dispatches == dict.fromkeys(KERNELS[call], 1)


@pytest.mark.parametrize("call", KERNELS)
def test_a_call_is_replayed_only_if_nothing_has_moved(found, call):
    _, replays = found[call]
    first, again = replays["first"], replays["again"]
    assert (first["is_replayed"], again["is_replayed"]) == (False, True)
    assert first["launched"] == again["launched"] != []
    for other in replays["others"]:  # other inputs, another stream, other scratch memory
        assert not other["is_replayed"]
        assert other["launched"] != first["launched"]
    assert replays["torch"] == []  # which a replay would leave out
