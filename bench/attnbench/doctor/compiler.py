"""Whether Triton can build its launcher, a C extension that it compiles on first use."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from attnbench.core.children import run_to_end
from attnbench.core.scratch import Scratch
from attnbench.doctor.findings import Finding, Level

TIMEOUT = 60


def compiler_finding(*, has_gpu: bool) -> Finding:
    compiler = os.environ.get("CC", shutil.which("gcc") or shutil.which("clang"))  # as Triton does
    obstacle = _obstacle(compiler) if compiler else "there is no C compiler: install gcc"
    if obstacle is None:
        return Finding("compiler", "ok", f"{compiler} builds Python extensions, as Triton needs")
    level: Level = "fail" if has_gpu else "warn"  # Triton's interpreter compiles nothing
    return Finding("compiler", level, f"Triton cannot launch a kernel on a GPU, as {obstacle}")


def _obstacle(compiler: str) -> str | None:
    headers = Path(sysconfig.get_path("include"))
    with Scratch() as folder:
        (folder / "probe.c").write_text("#include <Python.h>\n")
        try:
            status, printed = run_to_end(
                [compiler, "probe.c", "-shared", "-fPIC", f"-I{headers}", "-o", "probe.so"],
                cwd=folder,
                timeout=TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"the C compiler {compiler} does not run: {error}"
    if status == 0:
        return None
    if not (headers / "Python.h").exists():
        return f"{headers} lacks Python.h: install Python's headers (python3-dev on Debian)"
    return f"the C compiler {compiler} fails: {' '.join(printed.split())[-300:]}"
