"""What `attnbench tune` prints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from attnbench.cli.output import out, print_json
from attnbench.core.results import FAULTS, Measurement
from attnbench.text import units
from attnbench.text.columns import aligned
from attnbench.text.wording import change, printable
from attnbench.tune.confirm import Result

HEADINGS = ("case", "dropped", "fastest setting", "default", "tuned", "change", "verdict")
VERDICTS = {
    "faster": "faster",
    "default": "the default stays",
    "unopposed": "taken, as the default does not run",
    "none": "nothing runs",
}


def print_results(results: Sequence[Result], tables: Sequence[Path], *, as_json: bool) -> None:
    if as_json:
        print_json({"cases": list(map(_as_json, results, tables))})
        return
    lines = aligned([HEADINGS, *map(_as_row, results)], right=(3, 4, 5))
    for screening in (result.screening for result in results):
        lines += [
            printable(f"{job.case.id}: {measurement.status}: {measurement.reason}")
            for job, measurement in ((screening.job, screening.default), *screening.tried)
            if measurement.status in FAULTS or (job is screening.job and measurement.reason)
        ]
    out.print(*lines, sep="\n", soft_wrap=True)


def _as_row(result: Result) -> tuple[str, ...]:
    screening, paired, fastest = result.screening, result.paired, result.screening.fastest
    dropped = Counter(one.status for _, one in screening.tried if one.status != "ok")
    causes = ", ".join(f"{count} {status}" for status, count in dropped.items())
    setting = fastest and " ".join(f"{name}={value}" for name, value in fastest[0].case.knobs)
    return (
        printable(screening.job.case.id),
        f"{causes or 0} of {len(screening.tried)}",
        printable(setting or units.MISSING),
        units.seconds(paired.base if paired else screening.default.seconds),
        units.seconds(paired.head if paired else fastest[1].seconds if fastest else None),
        change(paired.ratio) if paired and paired.ratio else units.MISSING,
        VERDICTS[result.verdict],
    )


def _as_json(result: Result, table: Path) -> dict[str, Any]:
    screening = result.screening
    return {
        "sweep": screening.job.sweep,
        "id": screening.job.case.id,
        "verdict": result.verdict,
        "table": str(table),
        "fastest": dict(screening.fastest[0].case.knobs) if screening.fastest else None,
        "paired": asdict(result.paired) if result.paired else None,
        "default": _summary(screening.default),
        "tried": [{"knobs": dict(job.case.knobs), **_summary(one)} for job, one in screening.tried],
    }


def _summary(measurement: Measurement) -> dict[str, Any]:
    return {name: getattr(measurement, name) for name in ("status", "reason", "seconds")}
