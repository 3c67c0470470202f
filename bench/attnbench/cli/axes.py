"""Tells `N=4k` from a sweep's name among a command's arguments."""

import os
import re
from collections.abc import Sequence
from typing import Annotated

import typer

from attnbench.measure.work_tree import configs_folder
from attnbench.project.config import find_project
from attnbench.sweep.select import all_sweeps

SweepsOrAxes = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SWEEP... | AXIS=VALUE...]",
        help="A sweep's name, a file or a folder; or axes, as in impl=flash,sdpa N=4k d=128. "
        "Default: all at the top of the configs folder.",
        show_default=False,
    ),
]


def split_axes(words: Sequence[str]) -> tuple[list[str], list[tuple[str, object]]]:
    """The names, and the axes. A file or a sweep may have = in its name, and is still that."""
    names: list[str] = []
    axes: list[tuple[str, object]] = []
    for word in words:
        found = re.fullmatch(r"([\w-]+)=(.*)", word, re.DOTALL)
        if found and not _is_a_sweep(word):
            axes.append((found[1], found[2]))
        else:
            names.append(word)
    return names, axes


def _is_a_sweep(word: str) -> bool:
    configs = configs_folder(find_project())
    known = {name for path in all_sweeps(configs) for name in (path.stem, path.name)}
    return word in known or any(map(os.path.exists, (word, str(configs / word))))
