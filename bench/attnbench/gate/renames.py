"""Finds the cases that a change keeps under another name: of a sweep, `impl`, knob or mask."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from attnbench.core.grouping import grouped
from attnbench.core.values import KnobValue
from attnbench.gate.renamed_functions import renamed_functions, with_functions
from attnbench.gate.side import JobKey, Side
from attnbench.project.subject import top_level_modules
from attnbench.sweep.model import Accept, Job

Name = tuple[str, str]  # of a sweep, and of an implementation in it


@dataclass(frozen=True, kw_only=True)
class Renames:
    earlier: dict[JobKey, Job]  # for a case of the head, what the base runs
    later: dict[JobKey, Job]  # for a case of the base, what the head runs
    replaced: frozenset[JobKey]  # cases of the base whose kernel the head gives other cases
    doubts: dict[JobKey, str]  # cases of the head that may be any of several old ones
    notes: list[str]


def find_renames(base: Side, head: Side, accepts: Mapping[str, Sequence[Accept]]) -> Renames:
    dropped, added = _only_in(base, head), _only_in(head, base)
    # The change can say that an implementation is no heir of another.
    heirless = {
        job.key
        for job in added
        for accept in accepts.get(job.sweep, ())
        if accept.metric == "new" and accept.match.matches(job.case)
    }
    added = [job for job in added if job.key not in heirless]
    kept = _by_name(_jobs(head))
    gone = _by_name([job for job in dropped if _name(job) not in kept])
    come = _by_name([job for job in added if not _defines(base, job)])
    links, doubts = _link(gone, come, base, head)
    for name, job in _passed_on(base, kept).items():
        target = job.implementation.target
        unlinked = sorted(come.keys() - {new for _, new in links})
        links += [(name, new) for new in unlinked if come[new].implementation.target == target]
        gone[name] = job
    functions = renamed_functions(
        _jobs(base), [job for job in _jobs(head) if job.key not in heirless]
    )

    def is_heir(old: Job, new: Job) -> bool:
        is_named_so = old.case.impl == new.case.impl or (_name(old), _name(new)) in links
        return is_named_so and old.case.device == new.case.device

    olds, news = _variants(dropped), _variants(added)
    earlier: dict[JobKey, Job] = {}
    later: dict[JobKey, Job] = {}
    for new_jobs in news:
        new = new_jobs[0]
        forebears = [jobs[0] for jobs in olds if is_heir(jobs[0], new)]
        by_entry = (gone[old] for old, heir in links if heir == _name(new))
        if old := _with_same_knobs(new, forebears):
            earlier |= {job.key: _as(job, old, old.case.knobs) for job in new_jobs}
        elif old := next(by_entry, None):
            earlier |= {job.key: _as(job, old, job.case.knobs) for job in new_jobs}
    replaced: set[JobKey] = set()
    retuned: set[str] = set()
    for old_jobs in olds:
        old = old_jobs[0]
        heirs = [jobs for jobs in news if is_heir(old, jobs[0])]
        replaced.update(job.key for job in old_jobs if heirs)
        if twin := _with_same_knobs(old, [jobs[0] for jobs in heirs]):
            kept_problems = {
                job.case.problem
                for jobs in heirs
                for job in jobs
                if job.case.knobs == twin.case.knobs
            }
            later |= {
                job.key: _as(job, twin, twin.case.knobs)
                for job in old_jobs
                if with_functions(job, functions).case.problem in kept_problems
            }
            continue
        retuned.update(jobs[0].case.impl for jobs in heirs)
        # The base cannot take a knob that is new, so the head runs with that one's default.
        if wider := next((jobs[0] for jobs in heirs if _knobs(old) < _knobs(jobs[0])), None):
            later |= {job.key: _as(job, wider, job.case.knobs) for job in old_jobs}
    renamed = sorted({(old[1], new[1]) for old, new in links if old[1] != new[1]})
    old_functions = {new: old for old, new in functions.items()}
    earlier = {key: with_functions(job, old_functions) for key, job in earlier.items()}
    return Renames(
        earlier={key: job for key, job in earlier.items() if job.key != key},
        later={key: with_functions(job, functions) for key, job in later.items()},
        replaced=frozenset(replaced),
        doubts={job.key: doubts[_name(job)] for job in added if _name(job) in doubts},
        notes=list(_notes([*renamed, *functions.items()], retuned)),
    )


def _notes(renamed: Sequence[tuple[str, str]], retuned: set[str]) -> Iterator[str]:
    for old, new in renamed:
        yield (
            f"{new} is taken to be {old} under a new name, and is compared with it. If it is "
            "something else, give it an `accept` entry with `metric: new`."
        )
    for impl in sorted(retuned):
        yield f"The change gives {impl} other knobs. Cases of different knobs are not compared."


def _passed_on(base: Side, kept: dict[Name, Job]) -> dict[Name, Job]:
    """Of the base's implementations, those whose name the head gives to another function."""
    return {
        name: job
        for name, job in _by_name(_jobs(base)).items()
        if name in kept and kept[name].implementation.target != job.implementation.target
    }


_SIGNS_OF_A_RENAME: tuple[Callable[[Job], object], ...] = (
    lambda job: job.case.impl,
    lambda job: job.implementation,
    lambda job: job.implementation.target,
)


def _link(
    gone: dict[Name, Job], come: dict[Name, Job], base: Side, head: Side
) -> tuple[list[tuple[Name, Name]], dict[Name, str]]:
    """Pairs of an old and a new name, and why some new names have no pair."""
    links: list[tuple[Name, Name]] = []
    for sign in _SIGNS_OF_A_RENAME:
        for new in [name for name in come if all(name != linked for _, linked in links)]:
            alike = [old for old in gone if sign(gone[old]) == sign(come[new])]
            if alike:
                links.append((min(alike, key=lambda old: old[0] != new[0]), new))

    # The function may have been renamed too. Then one kernel went, and one came in its place.
    linked = {name for link in links for name in link}
    olds, news = (list(_own(jobs, side, linked)) for jobs, side in ((gone, base), (come, head)))

    def in_one_sweep(old: Name, new: Name) -> bool:
        return old[0] == new[0] or (old[0] not in head.sweeps and new[0] not in base.sweeps)

    doubts = {}
    for new in news:
        forebears = [old for old in olds if in_one_sweep(old, new)]
        rivals = {other[1] for other in news for old in forebears if in_one_sweep(old, other)}
        if len({old[1] for old in forebears}) == len(rivals) == 1:
            links += [(old, new) for old in forebears]
        elif forebears:
            doubts[new] = (
                f"{new[1]} may be {' or '.join(sorted({old[1] for old in forebears}))} under a new "
                "name. Rename an implementation and its function in separate changes"
            )
    return links, doubts


def _own(jobs: dict[Name, Job], side: Side, but: set[Name]) -> Iterator[Name]:
    """Those whose module is the repository's, even if `sources` leaves it out by mistake."""
    modules = top_level_modules(side.code.source_roots)
    if jobs and side.checkout.tree:
        files = (
            name.removesuffix(".py") for name in side.checkout.tree.files if name.endswith(".py")
        )
        modules |= {part for name in files for part in name.split("/")} - {"attnbench"}
    for name, job in jobs.items():
        if name not in but and job.implementation.subject_module.partition(".")[0] in modules:
            yield name


def _variants(jobs: Sequence[Job]) -> list[list[Job]]:
    """Grouped by all but the problem that they compute."""
    return list(grouped(jobs, lambda job: (_name(job), job.case.knobs)).values())


def _as(job: Job, other: Job, knobs: tuple[tuple[str, KnobValue], ...]) -> Job:
    """The problem of `job`, under the names and the entry of `other`."""
    return replace(other, case=replace(job.case, impl=other.case.impl, knobs=knobs))


def _with_same_knobs(job: Job, others: Sequence[Job]) -> Job | None:
    """Or, if a knob was renamed, with the same values. One of the same sweep comes first."""
    ours = dict(job.case.knobs)
    for other in sorted(others, key=lambda other: other.sweep != job.sweep):
        theirs = dict(other.case.knobs)
        agree = all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())
        ours_alone = [value for name, value in ours.items() if name not in theirs]
        if agree and ours_alone == [value for name, value in theirs.items() if name not in ours]:
            return other
    return None


def _only_in(side: Side, other: Side) -> list[Job]:
    known = {job.key for job in _jobs(other)}
    return [job for job in _jobs(side) if job.key not in known]


def _defines(side: Side, job: Job) -> bool:
    return job.sweep in side.sweeps and side.sweeps[job.sweep].entry_for(job.case) is not None


def _jobs(side: Side) -> list[Job]:
    return [job for sweep in side.sweeps.values() for job in sweep.jobs]


def _by_name(jobs: Sequence[Job]) -> dict[Name, Job]:
    return {_name(job): job for job in jobs}


def _name(job: Job) -> Name:
    return job.sweep, job.case.impl


def _knobs(job: Job) -> set[str]:
    return {name for name, _ in job.case.knobs}
