"""Which sweeps a command means, and which of their cases."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self
from zlib import crc32

from attnbench.core.errors import UsageError
from attnbench.core.nodes import fold, suggest
from attnbench.sweep.model import Job, Sweep

SUFFIXES = (".yaml", ".yml")


def shipped_configs() -> Path:
    """The sweeps that come with attnbench: inside a wheel, or at the top of a checkout."""
    here = Path(__file__).resolve().parent
    return here / "shipped" if (here / "shipped").is_dir() else here.parents[2] / "configs"


def find_sweeps(names: Sequence[str], configs: Path) -> list[Path]:
    """Each name is a sweep's, a file's or a folder's. With none: all at the top of `configs`."""
    paths = [path for name in names for path in _find(name, configs)] if names else _in(configs)
    by_name: dict[str, Path] = {}
    for path in paths:
        first = by_name.setdefault(path.stem, path)
        if first.resolve() != path.resolve():
            raise UsageError(f"{first} and {path} are both the sweep {path.stem!r}: rename one")
    return list(by_name.values())


def all_sweeps(configs: Path) -> list[Path]:
    """Those that can be given by name."""
    return _in(configs) + _in(configs / "extra")


def _find(name: str, configs: Path) -> list[Path]:
    known = all_sweeps(configs)
    with suppress(OSError):  # a name may be too long for a path
        if name.lower().endswith(SUFFIXES) and Path(name).is_file():
            return [Path(name)]
        # Before folders, since a sweep is often named after a folder of sources.
        for spell in (str, fold):
            if found := [p for p in known if spell(name) in map(spell, _names(p, configs))]:
                return [path for path in found if path.parent == found[0].parent]
        for path in (Path(name), configs / name) if name else ():
            if path.is_dir() and not _in(path):
                raise UsageError(f"{path} holds no sweep (*.yaml)")
            if path.exists():
                return _in(path) or [path]
    stems = [path.stem for path in known]
    advice = suggest(Path(name).stem, stems) if stems else f"{configs} holds none"
    raise UsageError(f"no sweep or file {name!r}: {advice}")


def _names(path: Path, configs: Path) -> tuple[str, ...]:
    return path.stem, path.name, path.relative_to(configs).with_suffix("").as_posix()


def _in(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.glob("[!.]*")
        if path.suffix.lower() in SUFFIXES and not path.is_dir()
    )


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count`, from 1."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise UsageError(f"{text!r} is no shard: write K/N with K from 1 to N, such as 1/4")
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def take(self, jobs: Sequence[Job]) -> list[Job]:
        """Shards differ by one job at most, and do not depend on the order of `jobs`.

        Problems are shuffled, to spread the long ones, and then cut into runs, so that peers stay
        on one card unless a cut falls between them.
        """

        def place(number: int) -> tuple[int, str, str]:
            job = jobs[number]
            return crc32(job.case.problem.encode()), job.sweep, job.case.id

        order = sorted(range(len(jobs)), key=place)
        start, stop = (-(-len(jobs) * cut // self.count) for cut in (self.index - 1, self.index))
        return [jobs[number] for number in sorted(order[start:stop])]


def select_jobs(
    sweeps: Iterable[Sweep], *, case_globs: Sequence[str] = (), shard: Shard | None = None
) -> list[Job]:
    """The jobs whose id, or `sweep/id`, matches any glob; then the shard's part of those."""
    jobs = [job for sweep in sweeps for job in sweep.jobs]
    if case_globs:
        jobs = [job for job in jobs if any(_matches(job, glob) for glob in case_globs)]
    return shard.take(jobs) if shard else jobs


def _matches(job: Job, glob: str) -> bool:
    case_id = job.case.id
    patterns = {glob, glob.removeprefix(f"{job.sweep}/")}
    return case_id in patterns or any(fnmatchcase(case_id, pattern) for pattern in patterns)
