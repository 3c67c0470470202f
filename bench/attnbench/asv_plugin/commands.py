"""What happens around each asv command."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from asv.benchmarks import Benchmarks
from asv.commands import asv_profiling, find, run
from asv.commands.publish import Publish
from asv.config import _get_config_path
from asv.console import log
from asv.plugins import github
from asv.results import Results, get_existing_hashes, iter_results_for_machine_and_hash
from asv.runner import run_benchmarks
from asv.util import ProcessError, UserError

from attnbench.asv_plugin.derive import derive_all, up_to_date
from attnbench.asv_plugin.runner import SweepRunner
from attnbench.drafts import replacing_folder
from attnbench.errors import AttnbenchError, UsageError
from attnbench.measure.environment import name_this_machine
from attnbench.store.asv_form import VERSION
from attnbench.suite import CONFIG_VARIABLE, NO_PROFILE, asv_project

INTERRUPTED = 130
ASV_PAGES = "asv"

Stock = Callable[[Any, Namespace], int | None]
Wrapper = Callable[[Stock, Any, Namespace], int | None]


def guarded(wrapper: Wrapper, stock: Stock, conf: Any, args: Namespace) -> int | None:
    """Goes around each of the wrappers below."""
    os.environ[CONFIG_VARIABLE] = str(Path(args.config or _get_config_path()).resolve())
    args.parallel = 1  # there is one environment, and it must stay in this process
    try:
        return wrapper(stock, conf, args)
    except (AttnbenchError, OSError, ProcessError) as error:
        raise UserError(str(error)) from None
    except (KeyboardInterrupt, UserError) as error:
        # In places, asv turns Ctrl-C into an error of its own.
        if not any(isinstance(one, KeyboardInterrupt) for one in (error, error.__context__)):
            raise
        log.error("Interrupted. What was measured is stored: the same command resumes.")
        return INTERRUPTED


def measure(stock: Stock, conf: Any, args: Namespace) -> int | None:
    runner = SweepRunner(asv_project(), args)
    run.run_benchmarks = find.run_benchmarks = partial(runner.run_benchmarks, run_benchmarks)

    def has_results(results_dir: str, machine: str, commit: str) -> Iterator[Results]:
        if args.skip_existing_commits and runner.recorder.is_unfinished(commit):
            return
        for results in iter_results_for_machine_and_hash(results_dir, machine, commit):
            # asv would skip a whole sweep for one stored case. The runner goes case by case.
            for name, version in list(results.benchmark_version.items()):
                if version == VERSION:
                    results.remove_result(name)
            yield results

    def finished_hashes(results_dir: str) -> list[str]:
        hashes = get_existing_hashes(results_dir)
        return [commit for commit in hashes if not runner.recorder.is_unfinished(commit)]

    run.iter_results_for_machine_and_hash = has_results
    if getattr(args, "range", None) == "NEW":
        run.get_existing_hashes = finished_hashes
    if runner.stores:
        derive_all(Path(conf.results_dir))
    status = stock(conf, args)
    runner.recorder.end()
    if runner.stores:
        derive_all(Path(conf.results_dir))  # so that reading them need write nothing
    return status


def plain(stock: Stock, conf: Any, args: Namespace) -> int | None:
    status = stock(conf, args)
    return status if isinstance(status, int) else 0  # `asv setup` would exit with a list


def profile(stock: Stock, conf: Any, args: Namespace) -> int | None:
    def run_unless_a_sweep(benchmarks: Benchmarks, *arguments: Any, **options: Any) -> Any:
        if any(benchmark["version"] == VERSION for benchmark in benchmarks.values()):
            raise UsageError(NO_PROFILE)
        return run_benchmarks(benchmarks, *arguments, **options)

    asv_profiling.run_benchmarks = run_unless_a_sweep
    return plain(stock, conf, args)


def read(stock: Stock, conf: Any, args: Namespace) -> int | None:
    with up_to_date(Path(conf.results_dir)) as results:
        conf = copy(conf)
        conf.results_dir = str(results)
        return stock(conf, args)


def remove(stock: Stock, conf: Any, args: Namespace) -> int | None:
    derive_all(Path(conf.results_dir))
    return stock(conf, args)


def compare(stock: Stock, conf: Any, args: Namespace) -> int | None:
    """Takes `--machine` as `asv run` does, unless it is the full name of another machine."""
    here = name_this_machine(args.machine)
    if Path(conf.results_dir, here).is_dir():
        args.machine = here
    return read(stock, conf, args)


def publish(stock: Stock, conf: Any, args: Namespace) -> int | None:
    """The dashboard, with asv's own pages in a folder under it."""
    from attnbench.dashboard.site import build_dashboard  # slow, and only this command needs it

    results, site = Path(conf.results_dir), Path(args.html_dir or conf.html_dir)
    project = asv_project()
    for kept in (results, project.root, project.root / project.configs, *project.source_roots):
        if kept.resolve().is_relative_to(site.resolve()):
            raise UsageError(f"publishing replaces {site}, and {kept} would go with it")
    with replacing_folder(site) as draft:
        args.html_dir = str(draft / ASV_PAGES)
        status = read(stock, conf, args)
        log.info("Building the dashboard")
        page = build_dashboard(results, draft, asv_link=f"{ASV_PAGES}/index.html")
    log.info(f"Dashboard: {site.resolve() / page.name}")
    return status


def push_pages(stock: Stock, conf: Any, args: Namespace) -> int | None:
    """`asv gh-pages` builds the site by itself, which would leave the dashboard out."""
    Publish.run_from_conf_args(
        copy(conf), Namespace(config=args.config, html_dir=None, range=None, no_pull=False)
    )
    github.Publish = SimpleNamespace(run=lambda conf: None)
    return stock(conf, args)
