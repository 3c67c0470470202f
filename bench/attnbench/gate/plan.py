"""Which cases a change is held to, and by what limits. The base has the say."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from attnbench.core.digest import digest
from attnbench.core.pairs import MAX_PAIRS
from attnbench.core.results import CaseFailed
from attnbench.core.spec import Definition
from attnbench.gate.selection import Selection
from attnbench.gate.side import Side
from attnbench.project.subject import Subject
from attnbench.store.saved_gates import Acceptance, CaseLog, Lister, ShardOf
from attnbench.sweep.model import DEFAULT_THRESHOLDS, Accept, Job, Sweep
from attnbench.sweep.select import select_jobs
from attnbench.text.wording import counted, percent


@dataclass(frozen=True, kw_only=True)
class Plan:
    jobs: list[Job]
    logs: list[CaseLog]  # one for each job, still empty
    shard: ShardOf | None
    notes: list[str]
    gaps: list[str]


def plan_gate(
    base: Side,
    head: Side,
    selection: Selection,
    accepts: Mapping[str, Sequence[Accept]],
    *,
    has_gpu: bool,
    threshold: float | None,
) -> Plan:
    sweeps = [
        sweep
        for sweep in _ruling_sweeps(base, head, named=bool(selection.sweeps))
        if selection.device in (None, sweep.device)
    ]
    selected = select_jobs(sweeps, case_globs=selection.case_globs)
    unfit = dict.fromkeys(
        job.sweep for job in selected if job.case.device == "cuda" and not has_gpu
    )
    every_job = [_under_old_check(job, base) for job in selected if job.sweep not in unfit]
    limits = {sweep.name: _threshold(sweep, base) for sweep in (*base.sweeps.values(), *sweeps)}
    # A renamed sweep keeps its old threshold until the change is merged.
    thresholds = {
        job.key: threshold or limits[base.stand_ins.get(job.key, job).sweep] for job in every_job
    }
    jobs = selection.shard.take(every_job) if selection.shard else every_job

    listers = _listers(base, head)
    subject = head.subject(base)
    logs = [
        CaseLog(
            most_pairs=MAX_PAIRS,
            sweep=job.sweep,
            sweep_file=_file_outside_configs(job.sweep, head if job.sweep in head.sweeps else base),
            id=job.case.id,
            threshold=thresholds[job.key],
            listed_by=listers[job.name],
            renamed=job.key in head.stand_ins,
            replaced=job.key in head.replaced,
            control=_is_control(job, base, head, subject),
            required=(listers[job.name] != "base" or job.key in head.stand_ins)
            and subject.owns(job.implementation.subject_module)
            and not _is_optional(job, head),
            wants_gpu=job.sweep in (*base.wanting_gpu, *head.wanting_gpu),
            accept=tuple(
                Acceptance(metric=accept.metric, up_to=accept.up_to, reason=accept.reason)
                for accept in accepts[job.sweep]
                if _matches(accept, job, head)
            ),
            pairs=[],
        )
        for job in jobs
    ]
    shard = None
    if selection.shard:
        shard = ShardOf(
            index=selection.shard.index,
            count=selection.shard.count,
            all_cases=len(every_job),
            plan=digest(sorted(_terms(job, thresholds[job.key]) for job in every_job)),
        )
    dropped = sum(
        listers[job.name] == "base" and job.key not in head.stand_ins for job in every_job
    )
    notes = list(_notes_on_edits(base, head, dropped))
    gaps = []
    for mistake, is_excused in _unread_rules(base, accepts):
        if is_excused:
            notes.append(f"The head's cases stand in for what is invalid in the base: {mistake}")
        else:
            gaps.append(
                f"the base's cases and limits are not known ({mistake}). If this change mends "
                "that, say so in an `accept` entry with `metric: new`"
            )
    if unfit:
        gaps.append(
            f"there is no GPU here, so these sweeps were not compared: {', '.join(unfit)}. To "
            "gate only the others, add --device cpu"
        )
    gaps += [
        f"no case matches --case {glob}"
        for glob in selection.case_globs
        if selected and not select_jobs(sweeps, case_globs=[glob])
    ]
    return Plan(jobs=jobs, logs=logs, shard=shard, notes=notes, gaps=gaps)


def _terms(job: Job, threshold: float) -> tuple[str, float, str]:
    """What all shards must agree on."""
    return job.name, threshold, job.case.inputs_digest


def _threshold(sweep: Sweep, base: Side) -> float:
    """Where the base's own limit may be among what cannot be read, the head can only tighten."""
    if sweep.name not in base.sweeps and (base.invalid_sweeps or base.checkout.config_mistake):
        return min(sweep.gate.threshold, DEFAULT_THRESHOLDS[sweep.device])
    return sweep.gate.threshold


def _unread_rules(
    base: Side, accepts: Mapping[str, Sequence[Accept]]
) -> Iterator[tuple[str, bool]]:
    """What of the base's cannot be read, and whether the change says that it mends it."""
    everywhere = [accept for entries in accepts.values() for accept in entries]
    mistakes = [
        (mistake, accepts.get(name, everywhere)) for name, mistake in base.invalid_sweeps.items()
    ]
    if base.checkout.config_mistake:
        mistakes.append((base.checkout.config_mistake, everywhere))
    for mistake, entries in mistakes:
        yield mistake, any(accept.metric == "new" for accept in entries)


def _is_optional(job: Job, head: Side) -> bool:
    """The head has the say, or no change could excuse a kernel that cannot run here."""
    entry = head.sweeps[job.sweep].entry_for(job.case) if job.sweep in head.sweeps else None
    return (entry or job.implementation).optional


def _ruling_sweeps(base: Side, head: Side, *, named: bool) -> Iterator[Sweep]:
    """The base's sweeps with the head's new cases added, then the head's new sweeps."""
    for name in {**base.sweeps, **head.sweeps}:
        old, new = (
            sweep if sweep and (named or sweep.gate.enabled) else None
            for sweep in (base.sweeps.get(name), head.sweeps.get(name))
        )
        if old and new and old.device == new.device:
            yield replace(old, jobs=(*old.jobs, *_added_jobs(old, new)))
        elif only := old or new:
            yield only


def _added_jobs(old: Sweep, new: Sweep) -> Iterator[Job]:
    known = {job.case.id for job in old.jobs}
    for job in new.jobs:
        if job.case.id not in known:
            entry = old.entry_for(job.case) or job.implementation
            yield replace(
                job,
                implementation=job.implementation.checked_as(entry),
                timeout=old.jobs[0].timeout if old.jobs else job.timeout,
            )


def _under_old_check(job: Job, base: Side) -> Job:
    old = base.stand_ins.get(job.key, job)
    definition = old.definition and (_alike(old.definition, base) or old.definition)
    entry = job.implementation.checked_as(old.implementation)
    return replace(job, implementation=entry, definition=definition)


def _definitions(side: Side) -> set[Definition]:
    return {
        job.definition for sweep in side.sweeps.values() for job in sweep.jobs if job.definition
    }


def _alike(definition: Definition, side: Side) -> Definition | None:
    """That side's version of a user's operator, if it has the axes that the cases need."""

    def terms(each: Definition) -> tuple[str, set[str]]:
        return each.target.partition(":")[2], {name for name, _ in each.axes}

    found = [each for each in _definitions(side) if terms(each) == terms(definition)]
    return min(found, key=lambda each: each.target != definition.target, default=None)


def _matches(accept: Accept, job: Job, head: Side) -> bool:
    """An entry can name a renamed case by either name."""
    return any(accept.match.matches(one.case) for one in (job, head.stand_ins.get(job.key, job)))


def _is_control(job: Job, base: Side, head: Side, subject: Subject) -> bool:
    try:
        old, new = base.own_job(job), head.own_job(job)
    except CaseFailed:
        return False
    same_entry = (old.implementation, old.case.knobs) == (new.implementation, new.case.knobs)
    module = new.implementation.subject_module
    return same_entry and base.interpreter == head.interpreter and not subject.owns(module)


def _file_outside_configs(sweep: str, side: Side) -> str | None:
    path, project = side.sweeps[sweep].path, side.checkout.project
    if path.parent in (project.root / project.configs, project.root / project.configs / "extra"):
        return None
    return str(path.relative_to(project.root) if path.is_relative_to(project.root) else path)


def _notes_on_edits(base: Side, head: Side, dropped: int) -> Iterator[str]:
    for name, old in base.sweeps.items():
        new = head.sweeps.get(name)
        if new and new.gate.threshold != old.gate.threshold:
            yield (
                f"The change sets the threshold of {name} to {percent(new.gate.threshold)}, "
                "which counts only once it is merged."
            )
        for impl, entry in new.implementations.items() if new else ():
            if entry.checked_as(old.implementations.get(impl, entry)) != entry:
                yield f"The change edits how {impl} is checked, which counts once it is merged."
        if recaptured := _count_recaptured(old, new) if new else 0:
            yield (
                f"The change edits the captured inputs of {counted(recaptured, 'case')} of {name}. "
                "Both sides ran the base's, and the new ones count once it is merged."
            )
        if new and old.gate.enabled and not new.gate.enabled:
            yield f"The change switches off the gate of {name}, which counts once it is merged."
    for each in sorted(_definitions(base), key=lambda each: each.target):
        if (_alike(each, head) or each).digest != each.digest:
            yield f"The change edits {each.target}. The base's version judged both sides."
    if dropped:
        yield f"The change drops {counted(dropped, 'case')}, gated here for the last time."
    if base.checkout.project.sources != head.checkout.project.sources:
        yield "The change edits `sources`: the base ran its own folders, then the new ones."


def _count_recaptured(old: Sweep, new: Sweep) -> int:
    cases = {job.case.id: job.case for job in old.jobs}
    return sum(job.case.has_other_inputs(cases.get(job.case.id, job.case)) for job in new.jobs)


def _listers(base: Side, head: Side) -> dict[str, Lister]:
    old, new = (
        {job.name for sweep in side.sweeps.values() for job in sweep.jobs} for side in (base, head)
    )
    # A sweep that the base has, but could not read, may have listed any of its cases.
    unread = {path.stem for path in base.unread_sweeps}
    old |= {job.name for name in unread & {*head.sweeps} for job in head.sweeps[name].jobs}
    listers: dict[str, Lister] = dict.fromkeys(old, "base")
    for name in new:
        listers[name] = "both" if name in old else "head"
    return listers
