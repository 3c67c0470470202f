"""Makes asv's JSON from the records, which are the truth."""

from ast import literal_eval
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.console import log
from asv.machine import Machine
from asv.results import Results, get_filename
from asv.runner import BenchmarkResult

from attnbench.asv_plugin.files import set_aside
from attnbench.asv_plugin.machine import describe_machine
from attnbench.core.errors import AttnbenchError
from attnbench.core.results import Measurement, Result
from attnbench.core.scratch import Scratch
from attnbench.store.asv_form import METRICS, asv_value, benchmark_name, describe
from attnbench.store.files import CaseKey, StoredFile, find_records, locate, read_records

# Our key in a result file: which records it was made from, and which cases they hold.
STAMP = "attnbench"


def put_measured(
    results: Results,
    measured: Mapping[CaseKey, Result],
    planned: Iterable[CaseKey] = (),
    *,
    keep_samples: bool = False,
    started: datetime | None = None,
) -> list[dict[str, Any]]:
    """Returns the benchmarks that it set. A planned case with no result is no failure."""
    sweeps: dict[str, dict[str, Measurement | None]] = defaultdict(dict)
    for key in (*planned, *measured):
        sweeps[key[0]][key[1]] = measured.get(key)
    benchmarks = []
    for sweep, cases in sweeps.items():
        for metric in METRICS:
            benchmark = describe(sweep, metric, cases)
            values = [asv_value(metric, measurement) for measurement in cases.values()]
            # asv works out the median and its interval wherever there is a `number`.
            numbers = [1 if isinstance(value, list) and value[1:] else None for value in values]
            found = BenchmarkResult(
                result=[value[0] if isinstance(value, list) else value for value in values],
                samples=[value if isinstance(value, list) else None for value in values],
                number=numbers,
                errcode=0,
                stderr="",
                profile=None,
            )
            had_samples = bool(results._samples.get(benchmark["name"]))
            results.add_result(
                benchmark,
                found,
                started_at=started,
                duration=results.duration.get(benchmark["name"]),
                record_samples=keep_samples or had_samples,
            )
            benchmarks.append(benchmark)
    return benchmarks


@contextmanager
def up_to_date(results_dir: Path) -> Iterator[Path]:
    """The results for asv to read: the folder itself, or a copy if it cannot be written."""
    with ExitStack() as stack:
        try:
            derive_all(results_dir)
        except (AttnbenchError, OSError):
            copy = stack.enter_context(Scratch())
            for path in results_dir.rglob("*"):  # not `copytree`, which keeps them read-only
                if path.is_file():
                    target = copy / path.relative_to(results_dir)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.symlink_to(path.resolve())  # writing replaces the link
            derive_all(results_dir := copy)
        yield results_dir


def derive_all(results_dir: Path) -> None:
    """Brings asv's files up to date, after shards were merged or a run was cut short."""
    sweeps: dict[str, dict[str, None]] = defaultdict(dict)
    for paths in find_records(results_dir):
        for sweep, case_ids in _derive_result_file(results_dir, paths).items():
            sweeps[sweep].update(dict.fromkeys(case_ids))
    # asv lists only what its last run was given, and would hide every other sweep and case.
    path = Path(Benchmarks.get_benchmark_file_path(results_dir))
    listed = _load(path, Benchmarks.api_version)
    ours = [describe(sweep, metric, ids) for sweep, ids in sweeps.items() for metric in METRICS]
    benchmarks = (listed or {}) | {benchmark["name"]: benchmark for benchmark in ours}
    if benchmarks != listed:
        util.write_json(path, benchmarks, Benchmarks.api_version)


def _derive_result_file(results_dir: Path, paths: list[Path]) -> dict[str, list[str]]:
    """Returns the ids of the cases in it, by sweep."""
    machine, environment_name, commit = locate(paths[0])
    machine_file = results_dir / machine / "machine.json"
    path = results_dir / get_filename(machine, commit, environment_name)
    # Records only grow, so their sizes tell whether they have changed.
    sizes = {f"{machine}/{one.name}": one.stat().st_size for one in paths if one.exists()}
    stamp = (_load(path, Results.api_version) or {}).get(STAMP, {})
    is_named = (_load(machine_file, Machine.api_version) or {}).get("machine") == machine
    if stamp.get("sizes") == sizes and is_named:
        return dict(stamp["cases"])
    stored = read_records(paths, log.warning)
    if stored is None or not stored.results:
        return {}
    description = describe_machine(machine, stored.runs[-1].environment)
    util.write_json(machine_file, description, Machine.api_version)
    path = _save(results_dir, stored, description)
    cases = defaultdict(list)
    for sweep, case_id in stored.results:
        cases[sweep].append(case_id)
    stamped = {**util.load_json(path), STAMP: {"sizes": sizes, "cases": cases}}
    util.write_json(path, stamped, compact=True)
    return cases


def _save(results_dir: Path, stored: StoredFile, machine: dict[str, str]) -> Path:
    run = stored.runs[-1]
    python = ".".join(run.environment.python.split(".")[:2])
    params, date = {**machine, "python": python}, run.commit.date * 1000
    results = Results(params, {}, run.commit.hash, date, python, stored.environment_name, {})
    results.load_data(str(results_dir))  # it may hold ordinary asv benchmarks too
    started = datetime.fromtimestamp(run.started, UTC)
    put_measured(results, stored.results, _listed(results, stored), started=started)
    results.save(str(results_dir))
    return Path(results_dir, results._filename)


def _listed(results: Results, stored: StoredFile) -> Iterator[CaseKey]:
    """The cases in asv's file. Those that a run did not select are in no record."""
    for sweep in dict.fromkeys(sweep for sweep, _ in stored.results):
        if (name := benchmark_name(sweep, METRICS[0])) in results.get_all_result_keys():
            cases = results.get_result_params(name)[0]
            yield from ((sweep, literal_eval(case)) for case in cases)


def _load(path: Path, version: int) -> dict[str, Any] | None:
    try:
        return dict(util.load_json(path, version))
    except FileNotFoundError:
        return None
    except (util.UserError, ValueError, TypeError):
        set_aside(path)
        return None
