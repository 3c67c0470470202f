"""Small synthetic results folders: attnbench's records, and plain asv's two formats."""

import hashlib
import json

from attnbench.core.results import Ceilings, Environment, Result, Tiling
from attnbench.operators.softmax.case import Case
from attnbench.project.git import Commit
from attnbench.store.files import RecordWriter
from attnbench.store.records import RunRecord

DAY = 86_400
COMMIT_URL = "https://example.invalid/commit/"


def tiling(sums="o", resident="queries", block_m=128, block_n=128, **more):
    return Tiling(sums=sums, resident=resident, block_m=block_m, block_n=block_n, **more)


def hash_of(number):
    return hashlib.sha1(str(number).encode()).hexdigest()


def commit(number, subject=None):
    """The commits of one straight line, a day apart."""
    return Commit(
        hash=hash_of(number),
        subject=subject or f"commit {number}",
        parents=(hash_of(number - 1),) if number else (),
        date=(20_000 + number) * DAY,
    )


def outcome(seconds=None, *, impl="flash", n=1024, sweep="main", case=None, **measured):
    """Takes 1 GFLOP and 10 MB at N=1024. The samples' quartiles lie 1% either side."""
    shape = {"device": "cuda", "dtype": "bf16", "batch": 1, "heads": 8, "kv_heads": 8}
    shape |= {"seq_len": n, "kv_len": n, "head_dim": 64, **(case or {})}
    if seconds is not None:
        samples = tuple(seconds * factor for factor in (0.98, 0.99, 1, 1.01, 1.02))
        figures = {"samples": samples, "peak_bytes": 10**6, "host_seconds": 2e-5}
        measured = {"status": "ok", "timer": "cupti", **figures, **measured}
    return Result(
        sweep=sweep,
        case=Case(impl=impl, **shape),
        **measured,
        flops=10**9 * n**2 // 1024**2,
        bytes=10**7 * n // 1024,
        bytes_source="model" if impl in ("naive", "flash", "flash-v1") else "minimum",
    )


def run_record(
    at, *, machine="box", gpu="none", torch="2.11", started=None, url=COMMIT_URL, shard=None
):
    """`at` is a commit or its number."""
    at = commit(at) if isinstance(at, int) else at
    return RunRecord(
        started=started or at.date,
        commit=at,
        environment=Environment(
            host=machine, cpu="none", gpu=gpu, driver="1", python="3", torch=torch, triton="3"
        ),
        ceilings={"cuda": Ceilings(bytes_per_second=1e11, flops_per_second={"bf16": 4e12})},
        commit_url=url,
        shard=shard,
    )


def record(results, at, *outcomes, **options):
    """Takes the options of `run_record`. Returns the writer."""
    run = run_record(at, **options)
    writer = RecordWriter(results, run.environment.host, f"torch{run.environment.torch}", run)
    writer.add(*outcomes)
    return writer


def record_series(results, milliseconds, **options):
    for number, value in enumerate(milliseconds):
        record(results, number, outcome(value / 1000, **options))


def write_asv(results, number, values, *, version=2, env="py3", name=None, started=0):
    """`values` gives each benchmark a figure, or a pair of its parameters and their figures."""
    rows = {
        key: value if isinstance(value, tuple) else ([], [value]) for key, value in values.items()
    }
    document = {
        "version": version,
        "commit_hash": hash_of(number) if isinstance(number, int) else number,
        "date": 1000 * commit(number).date if isinstance(number, int) else 0,
        "params": {"machine": "box"},
        "python": "3",
        "requirements": {},
        "env_name": env,
    }
    if version == 2:
        document["result_columns"] = ["result", "params", "version", "started_at"]
        document["results"] = {key: [row[1], row[0], "v", started] for key, row in rows.items()}
    else:
        document["benchmark_version"] = dict.fromkeys(rows, "v")
        document["results"] = {
            key: {"params": params, "result": figures} if params else figures[0]
            for key, (params, figures) in rows.items()
        }
    path = results / "box" / (name or f"{document['commit_hash'][:8]}-{env}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def write_units(results, units):
    entries = {name: {"unit": unit} for name, unit in units.items()}
    (results / "benchmarks.json").write_text(json.dumps({"version": 2, **entries}))
