"""Makes stock asv commands measure sweeps.

It replaces parts of asv, here and in `commands.measure`, that are not public: so asv is pinned.
"""

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from asv import util
from asv.commands import asv_profiling, find, run
from asv.commands.check import Check
from asv.commands.compare import Compare
from asv.commands.continuous import Continuous
from asv.commands.machine import Machine
from asv.commands.publish import Publish
from asv.commands.rm import Rm
from asv.commands.setup import Setup
from asv.commands.show import Show
from asv.commands.update import Update
from asv.plugins.github import GithubPages
from asv.results import Results

from attnbench.asv_plugin import commands, comparing, files
from attnbench.asv_plugin.environment import CheckoutEnvironment  # asv finds it as a subclass
from attnbench.asv_plugin.machine import ProbedMachine

__all__ = ["CheckoutEnvironment", "setup"]


@cache
def setup() -> None:
    """asv calls this once it has read its configuration, and before it runs the command."""
    for module in (run, find, asv_profiling):
        module.Machine = ProbedMachine

    util.write_json = partial(files.write_json_atomically, util.write_json)
    Results.load = partial(files.load_result_file, Results.load)
    Results.load_data = _method(files.load_or_set_aside, Results.load_data)
    Results.rm = _method(files.remove_with_records, Results.rm)
    Results.env = property(lambda own: SimpleNamespace(python=own._python))  # `asv rm` asks for it
    Compare.print_table = partial(comparing.print_table, Compare.print_table)

    for command, wrapper in (
        (run.Run, commands.measure),
        (find.Find, commands.measure),
        (Continuous, commands.measure),
        (Compare, commands.read),
        (Show, commands.read),
        (Update, commands.update),
        (Machine, commands.describe_machine),
        (Rm, commands.remove),
        (Publish, commands.publish),
        (Check, commands.plain),
        (Setup, commands.plain),
        (asv_profiling.Profile, commands.profile),
        (GithubPages, commands.push_pages),
    ):
        command.run_from_conf_args = partial(commands.guarded, wrapper, command.run_from_conf_args)


def _method(wrapper: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: wrapper(stock, *arguments)
