"""Runs the `build_command` of an asv.conf.json, in asv's syntax."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from attnbench.errors import AttnbenchError, Exit, UsageError
from attnbench.project.config import CONFIG_NAME, Project

DEFAULT_TIMEOUT = 600.0  # asv's own
LINES_SHOWN = 12


class BuildFailed(AttnbenchError):
    exit_status = Exit.SUBJECT_AT_FAULT


def build_commands(project: Project) -> list[str]:
    commands = project.asv_config.get("build_command") or []
    commands = commands if isinstance(commands, list) else [commands]
    if not all(isinstance(command, str) for command in commands):
        raise UsageError(f'{CONFIG_NAME}: "build_command" must be a list of commands')
    return commands


def run_build(
    project: Project,
    checkout: Path,
    commit: str = "",
    *,
    python: str = sys.executable,
    environ: Mapping[str, str] = os.environ,
) -> None:
    """`checkout` is the top of a tree of the project's repository. Nothing is installed."""
    config, commands = project.asv_config, build_commands(project)
    with tempfile.TemporaryDirectory(prefix="attnbench-build-") as scratch:
        variables = {
            "project": str(config.get("project", "")),
            "conf_dir": str(project.root),
            "build_dir": str(checkout.resolve() / config.get("repo_subdir", "")),
            "build_cache_dir": scratch,
            "commit": commit,
        }
        for command in commands:
            timeout = config.get("install_timeout", DEFAULT_TIMEOUT)
            _run(command, variables, python, environ, timeout)


def _run(
    command: str,
    variables: Mapping[str, str],
    python: str,
    inherited: Mapping[str, str],
    timeout: float,
) -> None:
    from asv.util import UserError, interpolate_command  # slow, and most projects build nothing

    try:
        arguments, settings, good_statuses, folder = interpolate_command(command, variables)
    except (UserError, ValueError, IndexError) as error:
        raise UsageError(f'{CONFIG_NAME}: "build_command" {command!r}: {error}') from None
    if not arguments:
        raise UsageError(f'{CONFIG_NAME}: "build_command" {command!r} names no program')
    environ = {
        **inherited,
        **{f"ASV_{name.upper()}": value for name, value in variables.items()},
        # `python` must be the one that will import what is built, active or not.
        "PATH": os.pathsep.join(
            [str(Path(python).absolute().parent), *os.get_exec_path(inherited)]
        ),
        **settings,
    }
    try:
        status, output = _call(
            arguments, Path(variables["build_dir"], folder or ""), environ, timeout
        )
    except OSError as error:
        problem = f"could not start: {error.strerror}: {error.filename}"
    except subprocess.TimeoutExpired:
        problem = f'ran for more than {timeout:g} s ("install_timeout")'
    else:
        if good_statuses is None or status in good_statuses:
            return
        problem = "\n".join([f"exited with {status}", *output.splitlines()[-LINES_SHOWN:]])
    raise BuildFailed(f"the build failed: `{shlex.join(arguments)}` {problem}")


def _call(
    arguments: list[str], folder: Path, environ: Mapping[str, str], timeout: float
) -> tuple[int, str]:
    with subprocess.Popen(
        arguments,
        cwd=folder,
        env=environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the compilers that it started too
            raise
    return process.returncode, output
