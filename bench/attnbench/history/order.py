"""Putting measured commits in git's order, with a repository or with only what results say."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnbench.errors import UsageError
from attnbench.history.model import Revision, Run
from attnbench.project.git import Commit, git, is_shallow

_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


@dataclass(frozen=True)
class Graph:
    """The commits that git knows of among the measured ones, and all of their ancestors."""

    commits: dict[str, Commit]
    head: str | None = None  # None where git cannot tell which commits have diverged from it

    def ancestry(self, tip: str) -> set[str]:
        found, waiting = set(), [tip]
        while waiting:
            if (current := waiting.pop()) not in found:
                found.add(current)
                waiting += self.commits[current].parents if current in self.commits else ()
        return found

    def diverged(self) -> set[str]:
        """Commits that neither lead to HEAD nor follow it: those of unmerged branches."""
        if self.head is None:
            return set()
        following = {self.head}
        for commit in reversed(self.commits.values()):
            if following.intersection(commit.parents):
                following.add(commit.hash)
        return self.commits.keys() - self.ancestry(self.head) - following


def read_graph(repo: Path, hashes: Collection[str]) -> Graph:
    """Empty where `repo` is no git repository."""
    wanted = filter(_HASH.fullmatch, hashes)
    options = ("--topo-order", "--ignore-missing", "--no-show-signature", "-z")
    try:
        head = git(repo, "rev-parse", "--verify", "HEAD")
        shallow = is_shallow(repo)
        log = git(repo, "log", *options, "--format=%H%n%P%n%ct%n%s", head, *wanted, "--")
    except UsageError:
        return Graph({})
    commits = {}
    for entry in filter(None, log.split("\0")):
        hash_, parents, date, subject = entry.split("\n", 3)
        commits[hash_] = Commit(
            hash=hash_, subject=subject, parents=tuple(parents.split()), date=int(date)
        )
    return Graph(commits, None if shallow else head)


def order_commits(runs: Sequence[Run], graph: Graph) -> list[Revision]:
    """Parents before children; where no parent links two commits, the older first."""
    runs = sorted(runs, key=lambda run: run.started)
    started = {run.commit.hash: run.started for run in reversed(runs)}
    urls = {run.commit.hash: run.commit_url for run in runs}
    # A record may know parents that a shallow clone hides, and git knows what plain asv does not.
    known = graph.commits | {
        run.commit.hash: run.commit
        for run in runs
        if run.commit.parents or run.commit.hash not in graph.commits
    }
    off_branch = graph.diverged() & started.keys()
    if off_branch == started.keys():  # a branch that was rewritten, or that is all there is
        off_branch = set()
    tips = sorted(started, key=lambda hash_: (known[hash_].date, started[hash_]))
    candidates = [tip for tip in tips if tip not in off_branch]
    if graph.head and all(tip in graph.commits for tip in candidates):
        line = _parents_first([graph.head, *candidates], known)  # so the trunk precedes its merges
        off_branch |= _side_by_side(line, started.keys(), known)
    else:
        line = _parents_first(candidates, known)

    revisions: list[Revision] = []
    unmeasured: int | None = None
    aside = [tip for tip in tips if tip in off_branch]
    for place, hash_ in enumerate([*line, *aside]):
        if hash_ in started and (hash_ not in off_branch or place >= len(line)):
            commit = known[hash_]
            linked = commit.parents and commit.parents[0] in known and hash_ not in off_branch
            revisions.append(
                Revision(
                    commit=commit,
                    url=_diff_url(urls[hash_], hash_),
                    on_branch=hash_ not in off_branch,
                    unmeasured_before=unmeasured if linked else None,
                )
            )
            unmeasured = 0
        elif unmeasured is not None:
            unmeasured += 1
    return revisions


def _parents_first(oldest_first: Sequence[str], known: dict[str, Commit]) -> list[str]:
    """Depth first from the childless commits, which keeps a merged branch's commits together."""
    parents = {parent for commit in oldest_first for parent in known[commit].parents}
    starts = sorted(oldest_first, key=parents.__contains__)
    waiting = [(hash_, False) for hash_ in reversed(starts)]
    ordered, seen = [], set()
    while waiting:
        hash_, parents_done = waiting.pop()
        if parents_done:
            ordered.append(hash_)
        elif hash_ in known and hash_ not in seen:
            seen.add(hash_)
            waiting.append((hash_, True))
            waiting += [(parent, False) for parent in reversed(known[hash_].parents)]
    return ordered


def _side_by_side(
    line: Sequence[str], measured: Collection[str], known: dict[str, Commit]
) -> set[str]:
    """Measured commits of merged branches that lack the measured commit before them.

    In a series they would seem to undo whatever the trunk did after they forked from it.
    """
    aside: set[str] = set()
    following: set[str] = set()  # the latest commit of the series, and its descendants
    for hash_ in line:
        follows = not following or not following.isdisjoint(known[hash_].parents)
        if hash_ not in measured:
            following.update([hash_] if following and follows else ())
        elif follows:
            following = {hash_}
        else:
            aside.add(hash_)
    return aside


def _diff_url(prefix: str | None, hash_: str) -> str | None:
    # Results come from elsewhere, and a `javascript:` address would run in the page.
    return prefix + hash_ if prefix and prefix.startswith(("https://", "http://")) else None
