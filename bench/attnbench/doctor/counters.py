"""Whether Nsight Compute may read the card's counters. In a container, only trying tells."""

import os
import subprocess
import sys

from attnbench.core.children import run_to_end
from attnbench.core.scratch import Scratch
from attnbench.doctor.findings import Finding
from attnbench.measure.ncu import (
    HOW_TO_INSTALL,
    HOW_TO_PERMIT,
    REFUSAL,
    errors_in,
    find_ncu,
    launcher,
    read_launches,
)

TIMEOUT = 120
_ONE_KERNEL = """import torch
with torch.cuda.profiler.profile():
    torch.ones(1024, device="cuda")
    torch.cuda.synchronize()"""
_COST = "so `attnbench traffic` cannot count bytes"


def counters_finding(card_uuid: str) -> Finding:
    ncu = find_ncu()
    if ncu is None:
        return Finding("counters", "warn", f"no ncu on PATH, {_COST}: {HOW_TO_INSTALL}")
    try:
        output = _profile_one_kernel(ncu, card_uuid)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Finding("counters", "warn", f"ncu did not run, {_COST}: {error}")
    if REFUSAL in output:
        return Finding("counters", "warn", f"the driver refuses them, {_COST}: {HOW_TO_PERMIT}")
    if fault := errors_in(output) or _fault_in_table(output):
        return Finding("counters", "warn", f"ncu failed, {_COST}: {fault}")
    return Finding("counters", "ok", f"readable with {ncu}")


def _profile_one_kernel(ncu: str, card_uuid: str) -> str:
    """With the very options that `attnbench traffic` gives."""
    with Scratch() as folder:
        log = folder / "ncu.csv"
        _, printed = run_to_end(
            [*launcher(ncu, log), sys.executable, "-P", "-c", _ONE_KERNEL],
            env={**os.environ, "CUDA_VISIBLE_DEVICES": card_uuid},
            timeout=TIMEOUT,
        )
        return f"{printed}\n{log.read_text(errors='replace') if log.exists() else ''}"


def _fault_in_table(output: str) -> str | None:
    try:
        return None if read_launches(output) else f"it counted no kernel: {output.strip()[-300:]}"
    except ValueError as error:
        return str(error)
