"""What happens around each asv command."""

import fnmatch
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from asv.machine import Machine
from asv.plugins import github
from asv.repo import get_repo
from asv.results import (
    Results,
    get_existing_hashes,
    iter_results,
    iter_results_for_machine_and_hash,
)
from asv.runner import run_benchmarks
from asv.util import ProcessError, UserError

from attnbench.asv_plugin.derive import derive_all, up_to_date
from attnbench.asv_plugin.runner import SweepRunner
from attnbench.core.drafts import replacing_folder
from attnbench.core.errors import AttnbenchError, UsageError
from attnbench.core.scratch import Scratch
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
    runner = SweepRunner(asv_project(), conf, args)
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
    if getattr(args, "range", None) == "TAGS":  # asv would take their names for hashes
        args.range = list(dict.fromkeys(reversed(_pulled(conf, args).get_tags().values())))
    if runner.stores:
        derive_all(Path(conf.results_dir))
    status = stock(conf, args)
    runner.recorder.end()
    if runner.stores:
        derive_all(Path(conf.results_dir))  # so that reading them need write nothing
    return status


def _pulled(conf: Any, args: Namespace) -> Any:
    repo = get_repo(conf)
    if not getattr(args, "no_pull", False):
        repo.pull()
    return repo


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
    """Takes `--machine` as `asv run` does, unless it is the full name of another machine."""
    is_one_machine = "revision1" in args or getattr(args, "machine", None)
    with up_to_date(Path(conf.results_dir)) as results:
        if is_one_machine and (results / (here := name_this_machine(args.machine))).is_dir():
            args.machine = here
        conf = copy(conf)
        conf.results_dir = str(results)
        return stock(conf, args)


def update(stock: Stock, conf: Any, args: Namespace) -> int | None:
    derive_all(Path(conf.results_dir))
    return plain(stock, conf, args)


def remove(stock: Stock, conf: Any, args: Namespace) -> int | None:
    derive_all(Path(conf.results_dir))
    stored = list(iter_results(conf.results_dir))
    keys = {"benchmark", "commit_hash", "python", *(key for one in stored for key in one.params)}
    ours = {
        name for one in stored for name, kind in one.benchmark_version.items() if kind == VERSION
    }
    for key, is_pair, pattern in (text.partition("=") for text in args.patterns):
        if is_pair and key not in keys:
            raise UsageError(f"no result has a {key!r}: use one of {', '.join(sorted(keys))}")
        if key == "benchmark" and (found := fnmatch.filter(sorted(ours), pattern)):
            raise UsageError(
                f"{found[0]} is a sweep's, whose records are removed only with their whole "
                "commit: use commit_hash=, or measure it again"
            )
    return stock(conf, args)


def describe_machine(stock: Stock, conf: Any, args: Namespace) -> int | None:
    """Scripts run `asv machine --yes` so as not to be asked, which does no harm."""
    if not args.yes or any(vars(args)[key] != one for key, one in Machine.get_defaults().items()):
        raise UsageError(
            "attnbench describes the machine by itself. To name it, use `asv run --machine NAME`"
        )
    log.info(f"Results are filed under {name_this_machine(None)}")
    return stock(conf, args)


def publish(stock: Stock, conf: Any, args: Namespace) -> int | None:
    """The dashboard, with asv's own pages in a folder under it."""
    from attnbench.dashboard.site import ASSETS, build_dashboard  # slow, and seldom needed

    results, site = Path(conf.results_dir), Path(args.html_dir or conf.html_dir)
    project = asv_project()
    for kept in (results, project.root, project.root / project.configs, *project.source_roots):
        if kept.resolve().is_relative_to(site.resolve()):
            raise UsageError(f"publishing replaces {site}, and {kept} would go with it")
    is_a_site = any((site / mark).exists() for mark in (ASSETS, "asv.js"))
    if not is_a_site and (theirs := next(site.glob("[!.]*"), None)):
        raise UsageError(f"publishing replaces {site}, and {theirs} would go with it")
    commits = _pulled(conf, args).get_hashes_from_range(args.range) if args.range else None
    if commits == []:
        raise UsageError(f"{args.range!r} holds no commit")
    with replacing_folder(site) as draft, _only_of(commits, results, project.root) as shown:
        args.html_dir = str(draft / ASV_PAGES)
        status = read(stock, conf, args)
        log.info("Building the dashboard")
        if conf.regressions_thresholds or conf.regressions_first_commits:
            log.warning(f'The "regressions_" settings shape only the pages under {ASV_PAGES}/')
        page = build_dashboard(shown, draft, asv_link=f"{ASV_PAGES}/index.html")
    log.info(f"Dashboard: {site.resolve() / page.name}")
    return status


@contextmanager
def _only_of(commits: list[str] | None, results: Path, project: Path) -> Iterator[Path]:
    """A view of the results. It lies in the project, whose settings are found from there."""
    if commits is None:
        yield results
        return
    starts = {commit[:8] for commit in commits}
    with Scratch(project) as view:
        for path in results.rglob("*.json*"):
            if path.name[:8] in starts or path.name in ("machine.json", "benchmarks.json"):
                link = view / path.relative_to(results)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path.resolve())
        yield view


def push_pages(stock: Stock, conf: Any, args: Namespace) -> int | None:
    """`asv gh-pages` builds the site by itself, which would leave the dashboard out."""
    Publish.run_from_conf_args(
        copy(conf), Namespace(config=args.config, html_dir=None, range=None, no_pull=False)
    )
    github.Publish = SimpleNamespace(run=lambda conf: None)
    return stock(conf, args)
