"""Putting measured commits in git's order, with a repository or with only what results say."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnbench.core.errors import UsageError
from attnbench.history.model import Revision, Run
from attnbench.project.git import Commit, git, is_shallow

_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


@dataclass(frozen=True)
class Graph:
    """The commits that git knows of among the measured ones, and all of their ancestors."""

    commits: dict[str, Commit]
    head: str | None = None  # None where git cannot tell which commits have diverged from it
    unpulled: frozenset[str] = frozenset()  # on the upstream of its branch, and not yet on HEAD

    def ancestry(self, tip: str) -> set[str]:
        found, waiting = set(), [tip]
        while waiting:
            if (current := waiting.pop()) not in found:
                found.add(current)
                waiting += self.commits[current].parents if current in self.commits else ()
        return found

    def descent(self, roots: Collection[str]) -> set[str]:
        found = set(roots)
        for hash_ in _parents_first(list(self.commits), self.commits):
            if found.intersection(self.commits[hash_].parents):
                found.add(hash_)
        return found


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
    return Graph(commits) if shallow else Graph(commits, head, _unpulled(repo))


def _unpulled(repo: Path) -> frozenset[str]:
    try:
        return frozenset(git(repo, "rev-list", "HEAD..@{upstream}", "--").split())
    except UsageError:  # there is no upstream
        return frozenset()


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
    tips = sorted(started, key=lambda hash_: (known[hash_].date, started[hash_]))
    off_branch = _diverged(tips, Graph(known), graph)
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


def _diverged(oldest_first: Sequence[str], known: Graph, repo: Graph) -> set[str]:
    """Measured commits of other branches, and those that a force-push dropped.

    A fresh clone lacks the dropped ones, but their records still say where they forked.
    """
    measured = set(oldest_first)
    if repo.head:
        trunk = known.ancestry(repo.head)
        # A checkout may lag behind its results. But git knows what is ahead on another branch.
        following = known.descent([repo.head])
        following -= known.descent((following & repo.commits.keys()) - trunk - repo.unpulled)
        # What git lacks is no ancestor of HEAD. It may yet be a descendant, if it is newer.
        now = repo.commits[repo.head].date
        placed = {
            each for each in measured if each in repo.commits or known.commits[each].date < now
        }
        diverged = (placed | (known.descent(trunk) & measured)) - trunk - following
        if diverged != measured and measured & repo.commits.keys():
            return diverged
    # These are another repository's results, or those of one branch: the newest stands for HEAD.
    parents = {parent for each in measured for parent in known.commits[each].parents}
    tip = max(reversed(oldest_first), key=lambda each: each not in parents)
    trunk = known.ancestry(tip)
    return (known.descent(trunk) & measured) - trunk - known.descent([tip])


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
