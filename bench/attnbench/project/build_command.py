"""Runs the `build_command` of an asv.conf.json, in asv's syntax."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from attnbench.core.children import run_to_end
from attnbench.core.errors import AttnbenchError, Exit, UsageError
from attnbench.core.scratch import Scratch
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
    launcher: Sequence[str] = (),
) -> None:
    """`checkout` is the top of a tree of the project's repository. Nothing is installed."""
    config, commands = project.asv_config, build_commands(project)
    with Scratch() as scratch:
        variables = {
            "project": str(config.get("project", "")),
            "conf_dir": str(project.root),
            "build_dir": str(checkout.resolve() / config.get("repo_subdir", "")),
            "build_cache_dir": str(scratch),
            "commit": commit,
        }
        for command in commands:
            timeout = config.get("install_timeout", DEFAULT_TIMEOUT)
            _run(command, variables, python, environ, timeout, launcher)


def _run(
    command: str,
    variables: Mapping[str, str],
    python: str,
    inherited: Mapping[str, str],
    timeout: float,
    launcher: Sequence[str],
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
    cwd = Path(variables["build_dir"], folder or "")
    program = str(cwd / arguments[0]) if "/" in arguments[0] else arguments[0]
    if not shutil.which(program, path=environ["PATH"]):
        launcher = ()  # which would hide why it cannot start
    try:
        status, output = run_to_end([*launcher, *arguments], cwd=cwd, env=environ, timeout=timeout)
    except OSError as error:
        problem = f"could not start: {error.strerror}: {error.filename}"
    except subprocess.TimeoutExpired:
        problem = f'ran for more than {timeout:g} s ("install_timeout")'
    else:
        if good_statuses is None or status in good_statuses:
            return
        problem = "\n".join([f"exited with {status}", *output.splitlines()[-LINES_SHOWN:]])
    raise BuildFailed(f"the build failed: `{shlex.join(arguments)}` {problem}")
