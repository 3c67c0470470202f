"""What a build depends on outside the repository: libraries, compilers, hardware and variables."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from attnbench.measure.environment import probe_environment

COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "nvcc")
_COMPILER_VARIABLE = re.compile(
    r"CC|CXX|\w*FLAGS|CPATH|\w+_INCLUDE_PATH|LIBRARY_PATH|TORCH_CUDA_ARCH_LIST"
    r"|CUDA(CXX|HOSTCXX|ARCHS|_HOME|_PATH)|(CMAKE|NVCC)_\w+"
)
_SCRIPT = re.compile(r"(.*/)?(setup\.py|(GNU)?[Mm]akefile|CMakeLists\.txt)")
# Scripts name these, and they differ from run to run with no effect on what is built.
_IDLE_VARIABLE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|TMPDIR|PATH|MAX_JOBS|CUDA_VISIBLE_DEVICES|(GITHUB|RUNNER|CI|SLURM)_\w+"
)
LONGEST_SCRIPT = 2**20


def describe_toolchain(
    commands: Sequence[str], top: Path, files: Iterable[str], python: str
) -> tuple[object, ...]:
    """`files` are the build's inputs under `top`. Its scripts tell which variables it reads."""
    found = probe_environment(python)
    programs = [*COMPILERS, f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/nvcc"]
    programs += [os.environ[name] for name in ("CC", "CXX", "CUDACXX") if name in os.environ]
    words = _words_of_scripts(" ".join(commands), top, files)
    return (
        str(Path(python).absolute().parent),
        (found.python, found.torch, found.triton, found.cuda, found.gpu, found.cpu),
        [_identity(program) for program in programs],
        sorted(
            (name, value)
            for name, value in os.environ.items()
            if _COMPILER_VARIABLE.fullmatch(name)
            or (name in words and not _IDLE_VARIABLE.fullmatch(name))
        ),
    )


def _words_of_scripts(commands: str, top: Path, files: Iterable[str]) -> set[str]:
    named = set(re.findall(r"[\w.-]+", commands))
    words = set(re.findall(r"\w+", commands))
    for name in files:
        if (_SCRIPT.fullmatch(name) or name.rpartition("/")[2] in named) and (top / name).is_file():
            with (top / name).open(errors="replace") as script:
                words.update(re.findall(r"\w+", script.read(LONGEST_SCRIPT)))
    return words


def _identity(program: str) -> tuple[str, int, int] | None:
    if not (found := shutil.which(program)):
        return None
    path = Path(found).resolve()
    return str(path), path.stat().st_size, int(path.stat().st_mtime)
