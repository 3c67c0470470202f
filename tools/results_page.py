"""Writes docs/results.md from the records in reports/recorded.

    python tools/results_page.py

It reads nothing but the records, so the page is the same in any checkout.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

from attnbench.core.grouping import grouped
from attnbench.core.results import Result
from attnbench.history.words import size_of, status_words
from attnbench.operators import operator_of
from attnbench.operators.model_axis import MOST_DECODE_QUERIES
from attnbench.operators.softmax.case import Case
from attnbench.store.files import StoredFile, find_records, read_records
from attnbench.text import units
from attnbench.text.wording import counted, printable, told_apart
from attnbench.verdict.peers import Entry, find_contests

ROOT = Path(__file__).parents[1]
RECORDS, PAGE = ROOT / "reports" / "recorded", ROOT / "docs" / "results.md"
OURS, HOST_PEER = "flash", "sdpa-cudnn"
VARIANTS = ("flash-portable", "flash-invariant")  # each stands for ours in a sweep that lacks it
MOST_ROWS = 8  # a sweep with more problems is summed up in groups
MOST_GROUPS, WORST_SHOWN = 24, 3  # with more groups, by kind, beside its worst problems
MEMORY_BOUND = 100  # FLOPs a byte, below which bandwidth says more than TFLOP/s

INTRODUCTION = f"""\
# Results

<!-- Written by tools/results_page.py from reports/recorded. Do not edit. -->

This page compares our kernel, `{OURS}`, with the fastest [peer](peers.md) on each problem. The
first table sums up each sweep, and the later sections give each sweep's details and its command.
To see every case, open [the dashboard](dashboard.md) with
`attnbench report --results reports/recorded`.

**What was measured.** The figures come from [five commits](#hardware-and-software) made during the
work on 0.2.0, and each section's command names its own. The newest is `a9ec5898`. `9613d268`
precedes the change that made the kernel [exact on peaked scores](../CHANGELOG.md), which cost
speed, so today's kernel may be slower on that commit's sweeps. At d=512 it is faster than in
`whole-models`: see `wide-heads`. All five precede [the mending of gradients at huge
scores](kernel.md#design). On 4k tokens, that costs the backward pass 1.3% on the `hopper` path at
d=128, and up to 4% on the `portable` path.

**What is missing.** In `any-mask`, cuDNN's rows with a bias are recorded as having a dense mask, so
they are left out here: [the page on masks](masks.md#speed) compares them. `cliffs` lacks three of
its shapes, and lacks `fa3` on 34 others. `whole-models` has only the batches `q4k` and `32q1s8k`,
and the latter lacks the delta rule. In the forward pass of `wide-heads`, the dashboard shows too
high a bandwidth for `flash`: those records hold bytes from a model that does not cover d=512.

**How to read the tables.**

- Times are medians, [measured on the GPU](measuring.md). Means are geometric.
- "won–tied–lost" counts problems. A tie is a difference within [the noise](verdicts.md).
- If a peer ran a problem and `{OURS}` did not, it counts as lost, and is left out of the means.
- Where SDPA had to be given [a dense mask](peers.md#torch), its row is left out of every count and
  mean, unless it still beat a peer.
- Bandwidth is computed from [modelled bytes](traffic.md), or else from the inputs plus the outputs.
- Errors are RMS, against float64 on the same stored values. For FP8 they leave out the error of
  rounding the inputs to FP8, which is larger.
- [Sweeps](sweeps.md) explains the axes, and names of batches such as `64q1s2k`.
- `portable` and `invariant` time two variants of our kernel. In `invariant`, `fa3` does not split
  the keys either.
- The `pythia` sweep replays the twelve layers of a real model. `python tools/capture_pythia.py`
  writes it.
"""


@dataclass(frozen=True)
class Contest:
    """One problem: our result, and those of the peers that have a time, the fastest first."""

    ours: Result
    peers: Sequence[Result]

    @property
    def speedup(self) -> float | None:
        ours, theirs = (_seconds(each) for each in (self.ours, *self.peers, None)[:2])
        return theirs / ours if ours and theirs else None

    @property
    def result(self) -> str | None:
        if not self.speedup:
            return "lost" if self.peers else None
        verdict = Entry.of(self.ours).against(Entry.of(self.peers[0]))
        return {"lower": "won", "higher": "lost"}.get(verdict, "tied")


@dataclass(frozen=True)
class Sweep:
    name: str
    files: Sequence[StoredFile]  # of one commit on one machine
    contests: Sequence[Contest]


def read_sweeps(records: Path) -> list[Sweep]:
    """Those in which our kernel met a peer on a GPU."""
    stored = filter(None, map(read_records, find_records(records)))
    files = sorted(stored, key=lambda file: (file.commit.date, file.runs[-1].started))
    latest = {name: file for file in files for name, _ in file.results}
    sweeps = []
    for name, last in sorted(latest.items()):
        own = [
            file
            for file in files
            if (file.commit.hash, file.machine) == (last.commit.hash, last.machine)
            and any(sweep == name for sweep, _ in file.results)
        ]
        outcomes = {key: one for file in own for key, one in file.results.items() if key[0] == name}
        contests = list(_contests(outcomes.values()))
        if any(contest.peers for contest in contests):
            sweeps.append(Sweep(name, own, contests))
    return sweeps


def _contests(outcomes: Iterable[Result]) -> Iterator[Contest]:
    entries = [Entry.of(one) for one in outcomes if one.case.device == "cuda"]
    ours = (OURS,) if any(entry.impl == OURS for entry in entries) else VARIANTS
    for contest in find_contests(each for each in entries if each.is_peer or not each.has_knobs):
        peers = [entry.source for entry in contest.peers]
        yield from (Contest(entry.source, peers) for entry in contest.entries if entry.impl in ours)


def page(sweeps: Sequence[Sweep]) -> str:
    shown = [sweep for sweep in sweeps if not any(_winners(sweep) < _winners(s) for s in sweeps)]
    summary = [
        [f"[{_cell(one.name)}](#{one.name})", _peers(one), *_tally(one.contests)] for one in shown
    ]
    parts = [
        INTRODUCTION,
        "## Against the best peer\n",
        _table(["sweep", "peers that ran", *_TALLY], summary),
        "## Against each peer\n\nEach problem counts once, whichever sweeps hold it.\n",
        _table(["peer", "pass", *_TALLY], _against_each_peer(sweeps)),
        "## Host time\n\nThe median time that a call takes to return, on problems that both ran.\n",
        _table(["pass", f"`{OURS}`", f"`{HOST_PEER}`"], _host_times(sweeps)),
        "## Hardware and software\n",
        _table(["commit", "GPU", "software"], _setups(sweeps)),
        *_refusals(sweeps),
    ]
    for sweep in shown:
        parts += _section(sweep)
    return "\n".join(parts)


def _peers(sweep: Sweep) -> str:
    ran = {peer.case.impl for contest in sweep.contests for peer in contest.peers}
    return ", ".join(f"`{impl}`" for impl in sorted(ran))


def _winners(sweep: Sweep) -> set[tuple[str, ...]]:
    """Its problems and their best peers. If another sweep has them all, this one adds no row."""
    return {
        (one.ours.case.id, *(peer.case.impl for peer in one.peers[:1])) for one in sweep.contests
    }


def _against_each_peer(sweeps: Sequence[Sweep]) -> Iterator[list[str]]:
    duels = {
        (peer.case.impl, peer.case.problem): Contest(contest.ours, [peer])
        for sweep in sorted(sweeps, key=lambda sweep: sweep.files[-1].commit.date)
        for contest in sweep.contests
        for peer in contest.peers
        if contest.ours.case.impl == OURS and not peer.dense_mask
    }
    groups = grouped(duels.values(), lambda one: (one.peers[0].case.impl, one.ours.case.pass_))
    return ([f"`{peer}`", pass_, *_tally(own)] for (peer, pass_), own in sorted(groups.items()))


def _host_times(sweeps: Sequence[Sweep]) -> Iterator[list[str]]:
    pairs = [
        (contest.ours, peer)
        for sweep in sweeps
        for contest in sweep.contests
        for peer in contest.peers
        if peer.case.impl == HOST_PEER and contest.ours.host_seconds and peer.host_seconds
    ]
    for pass_, own in grouped(pairs, lambda pair: pair[0].case.pass_).items():
        sides = zip(*own, strict=True)
        times = (median(one.host_seconds for one in side) for side in sides)
        yield [pass_, *map(units.seconds, times)]


def _files(sweeps: Sequence[Sweep]) -> list[StoredFile]:
    return list({id(file): file for sweep in sweeps for file in sweep.files}.values())


def _refusals(sweeps: Sequence[Sweep]) -> Iterator[str]:
    wrong = {
        one.case.id
        for file in _files(sweeps)
        for one in file.results.values()
        if one.status == "wrong"
    }
    if wrong:
        yield f"These gave wrong results, so have no time: `{'`, `'.join(sorted(wrong))}`.\n"


def _setups(sweeps: Sequence[Sweep]) -> Iterator[list[str]]:
    for file in sorted(_files(sweeps), key=lambda file: -file.commit.date):
        environment = vars(file.runs[-1].environment)
        names = ("driver", "cuda", "cudnn", "torch", "triton")
        software = [f"{name} {environment[name]}" for name in names if environment[name]]
        software += sorted({one.library or "" for one in file.results.values()} - {""})
        yield [f"`{file.commit.hash[:8]}`", _cell(environment["gpu"]), _cell(", ".join(software))]


def _section(sweep: Sweep) -> list[str]:
    file, contests = sweep.files[-1], sweep.contests
    is_quick = any(name == sweep.name for each in sweep.files for name, _ in each.quick)
    command = (
        f"ATTNBENCH_SWEEPS={sweep.name} asv run {'--quick ' * is_quick}{file.commit.hash[:8]}^!"
    )
    shared, names = _told_apart([_group_words(one.ours.case) for one in contests])
    if len(set(names)) > MOST_GROUPS:
        kinds = [_kind(one.ours.case) for one in contests]
        worst = sorted(contests, key=lambda one: one.speedup or 0)[:WORST_SHOWN]
        names = [_cell(", ".join(_words(one.ours.case))) for one in worst]
        parts = [_groups(kinds, contests), "The worst:\n", _problems(worst, names)]
    elif len(contests) > max(MOST_ROWS, len(set(names))):
        parts = [_groups(names, contests)]
    else:
        shared, names = _told_apart([_words(one.ours.case) for one in contests])
        parts = [_problems(contests, names)]
    about = f"`{command}`"
    return [f"## {sweep.name}\n", ": ".join(filter(None, [about, shared])) + ".\n", *parts]


def _groups(names: Sequence[str], contests: Sequence[Contest]) -> str:
    groups = grouped(zip(names, contests, strict=True), lambda pair: pair[0])
    if len(groups) == 1:
        groups = {"all": groups.popitem()[1]}
    rows = [_group_row(name, [one for _, one in own]) for name, own in groups.items()]
    return _table(["problems", f"`{contests[0].ours.case.impl}`", "best peer", *_TALLY], rows)


def _problems(contests: Sequence[Contest], names: Sequence[str]) -> str:
    rows = [_row(name, one) for name, one in zip(names, contests, strict=True)]
    ours = f"`{contests[0].ours.case.impl}`"
    return _table(["problem", ours, "rate", "best peer", f"{ours} is"], rows)


def _row(name: str, contest: Contest) -> list[str]:
    best = contest.peers[0] if contest.peers else None
    return [
        name,
        _time(contest.ours),
        _rates([contest.ours]),
        f"`{best.case.impl}` {_time(best)}" if best else "none ran it",
        _speed(contest.speedup) + " (tie)" * (contest.result == "tied"),
    ]


def _group_row(name: str, contests: Sequence[Contest]) -> list[str]:
    best = Counter(one.peers[0].case.impl for one in contests if one.peers)
    peers = ", ".join(f"`{impl}`" for impl, _ in best.most_common()) or "none ran it"
    return [name, _rates([one.ours for one in contests]), peers, *_tally(contests)]


_TALLY = ("won–tied–lost", "mean", "worst")


def _tally(contests: Sequence[Contest]) -> list[str]:
    results = Counter(one.result for one in contests)
    speedups = [one.speedup for one in contests if one.speedup]
    unrun = sum(bool(one.peers and not one.speedup) for one in contests)
    eased = sorted({each for one in contests for each in one.ours.concessions})
    notes = [f"{unrun} not run"] * bool(unrun) + eased
    score = "–".join(str(results[each]) for each in ("won", "tied", "lost"))
    return [
        f"{score} ({', '.join(notes)})" if notes else score,
        _speed(geometric_mean(speedups) if speedups else None),
        _speed(min(speedups, default=None)),
    ]


def _seconds(outcome: Result | None) -> float:
    """Zero if it has no time."""
    return (outcome and outcome.flops_per_second and outcome.seconds) or 0


def _time(outcome: Result) -> str:
    case, figures = outcome.case, outcome.figures
    time = units.seconds(outcome.seconds) if _seconds(outcome) else status_words(outcome.status)
    notes = [*outcome.concessions, *["dense mask"] * outcome.dense_mask]
    if "fp8" in (case.dtype, case.feature("kv_dtype")) and "error" in figures:
        notes.append(f"error {figures['error']:.1e}")
    if "joules" in figures:
        notes.append(units.energy(figures["joules"]))
    return ", ".join([time, *notes])


def _rates(outcomes: Sequence[Result]) -> str:
    timed = list(filter(_seconds, outcomes))
    if all(one.flops < MEMORY_BOUND * _least_bytes(one) for one in timed):
        show, rates = units.bandwidth, [one.bytes / _seconds(one) for one in timed]
    else:
        show, rates = units.flop_rate, [one.flops / _seconds(one) for one in timed]
    least, most = (show(pick(rates, default=None)) for pick in (min, max))
    return most if least == most else f"{least.removesuffix(' ' + most.split()[-1])} to {most}"


def _least_bytes(outcome: Result) -> int:
    return operator_of(outcome.case).least_bytes(outcome.case, outcome.seen)


def _speed(speedup: float | None) -> str:
    return size_of(speedup, 1, ("faster", "slower")) if speedup else units.MISSING


def _words(case: Case) -> list[str]:
    is_dense = not case.feature("requests")
    words = case.title(with_lengths=is_dense).split(" · ")
    return [*words, *[f"batch {case.batch}"] * is_dense, counted(case.heads, "head")]


def _group_words(case: Case) -> list[str]:
    """A group is a model's layers, or one shape at several lengths."""
    model = case.feature("model")
    words = (
        [model, case.pass_, case.dtype] if model else case.title(with_lengths=False).split(" · ")
    )
    # The calls of one captured file are a model's layers too.
    return [_phase(case) if word == "forward" else word.partition("#")[0] for word in words]


def _phase(case: Case) -> str:
    if case.pass_ != "forward":
        return case.pass_
    return "decode" if case.seq_len <= MOST_DECODE_QUERIES else "prefill"


def _kind(case: Case) -> str:
    return f"{'varlen' if case.feature('requests') else 'dense'} {_phase(case)}"


def _told_apart(descriptions: Sequence[Sequence[str]]) -> tuple[str, list[str]]:
    """A lone description shares nothing, so that its row has a name."""
    shared, rests = told_apart(descriptions) if descriptions[1:] else ([], descriptions)
    return _cell(", ".join(shared)), [_cell(", ".join(rest) or "plain") for rest in rests]


def _cell(text: str) -> str:
    return "".join(f"\\{c}" if c in "\\|*`<[" else c for c in printable(text))


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (headings, *rows)]
    return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]])


if __name__ == "__main__":
    found = read_sweeps(RECORDS)
    if not found:
        raise SystemExit(f"{RECORDS} has no sweep in which {OURS} met a peer on a GPU")
    PAGE.write_text(page(found), "utf-8")
    print(PAGE)
