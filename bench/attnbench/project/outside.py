"""What a build took from outside its copy of the code, and whether that is still the same.

No list of compilers and folders could be complete, so the build is watched with strace.
"""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from attnbench.core.children import run_to_end

# They tell one shell or job from the next, and say nothing of what to build.
_IDLE_VARIABLE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|TMPDIR|COLUMNS|LINES|DISPLAY|WINDOWID|STY|MAX_JOBS|CUDA_VISIBLE_DEVICES"
    r"|\w*(JOB_ID|SESSION_ID)|(TERM|TMUX)\w*"
    r"|_?(ATTNBENCH|SSH|XDG_SESSION|DBUS|VSCODE|PYTEST|GITHUB|ACTIONS|RUNNER|CI|GITLAB|SLURM)_\w+"
)
# The kernel's own files, and git's objects, which are named by their content.
_NO_INPUT = re.compile(r"/(proc|sys|dev)(/|$)|.*\.git/(.*/)?objects/")
# `PID call(3<folder>, "path", flags) = result`, in which every byte of a path is \xNN.
_CALL = re.compile(r'\d+ +\w+\((\w+<(?P<folder>[^>]*)>[^,]*, )?"(?P<path>[^"]*)"(?P<flags>.*)')
_CONNECTED = re.compile(r"\d+ +(connect\(|<\.\.\. connect resumed).* = (0|-1 EINPROGRESS)")


@dataclass(frozen=True, kw_only=True)
class Reads:
    inside: frozenset[str]  # files of the copy that were opened, as git names them
    outside: dict[str, str]  # each path that was read or looked for, and what was there
    doubt: str | None  # why the same files might not give the same build


def is_unchanged(outside: Mapping[str, str]) -> bool:
    return all(_state(path) == state for path, state in outside.items())


def variables(environ: Mapping[str, str], commands: list[str]) -> list[tuple[str, str]]:
    """Those that a build may depend on: there is no seeing which of them a program reads."""
    named = set(re.findall(r"\w+", " ".join(commands)))
    return sorted(
        (name, value)
        for name, value in environ.items()
        if name in named or not _IDLE_VARIABLE.fullmatch(name)
    )


def tracer(log: Path) -> list[str]:
    """To put before a command. With -D, a server that the command starts is not waited for."""
    return [
        shutil.which("strace") or "strace",
        "-DfqqyxxA",
        "-s4096",
        "-e",
        "trace=%file,connect",
        "-o",
        str(log),
        "--",
    ]


@cache
def can_trace() -> bool:
    with suppress(OSError, subprocess.TimeoutExpired):
        return run_to_end([*tracer(Path(os.devnull)), "true"], timeout=30) == (0, "")
    return False


def read_trace(log: Path, top: Path, *, began: int) -> Reads:
    """`began` is the build's start, by the file system's clock."""
    accesses, doubt = set(), None
    with log.open(errors="replace") as lines:
        for line in lines:
            if _CONNECTED.match(line):
                doubt = "it uses the network, or a server"
            if found := _CALL.match(line):
                flags = frozenset(re.findall(r"O_[A-Z]+", found["flags"]))
                accesses.add((found["folder"] or "", found["path"], flags))
    inside, outside = set(), set()
    for folder, name, flags in accesses:
        # The calls that name no folder are nearly always made from within the copy.
        path = top / _decode(folder) / _decode(name)
        place = Path(os.path.realpath(path))
        if not name or "O_WRONLY" in flags:
            continue
        if not place.is_relative_to(top):
            # With a slash, it stands for the names in the folder.
            outside.add(f"{path}/" if "O_DIRECTORY" in flags else str(path))
        elif "O_RDONLY" in flags:
            inside.add(place.relative_to(top).as_posix())
    states = {path: _state(path) for path in outside if not _NO_INPUT.match(path)}
    for name, state in states.items():
        if state[0].isdigit() and int(state.split()[0]) >= began:
            doubt = doubt or f"{name} changed while it ran"
    if not states:
        doubt = "strace saw nothing"
    return Reads(inside=frozenset(inside), outside=states, doubt=doubt)


def _decode(text: str) -> str:
    return os.fsdecode(bytes.fromhex(text.replace(r"\x", "")))


def _state(path: str) -> str:
    try:
        found = Path(path).stat()
    except OSError:
        return "absent"
    if stat.S_ISDIR(found.st_mode) and not path.endswith("/"):
        return f"folder {os.path.realpath(path)}"
    # Installers set mtime to what they like, but not ctime.
    return f"{found.st_ctime_ns} {found.st_mtime_ns} {found.st_size}"
