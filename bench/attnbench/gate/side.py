"""One side of a comparison: a checkout, built and pinned, with its own `implementations`."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from attnbench.compare.recording import Version
from attnbench.measure.environment import probe_environment
from attnbench.measure.results import CaseFailed
from attnbench.measure.subject import Subject, top_level_modules
from attnbench.project.build import BuildFailed, build_checkout
from attnbench.project.checkout import Checkout
from attnbench.sweep.model import Job, Sweep


@dataclass(frozen=True, kw_only=True)
class Side:
    checkout: Checkout
    sweeps: Mapping[str, Sweep] = field(default_factory=dict)
    python: str | None = None
    build_failure: str | None = None

    @property
    def interpreter(self) -> str:
        return self.python or sys.executable

    @property
    def version(self) -> Version:
        environment = probe_environment(self.interpreter)
        return Version(
            commit=self.checkout.commit,
            work_tree=self.checkout.is_work_tree,
            python=self.python,
            libraries=f"torch {environment.torch}, triton {environment.triton}",
        )

    def built(self) -> "Side":
        """A failed build fails every case, so that the change which mends it can pass."""
        checkout = self.checkout
        try:
            build_checkout(checkout.project, checkout.top, checkout.commit, python=self.interpreter)
        except BuildFailed as failure:
            return replace(self, build_failure=str(failure))
        return self

    def subject(self, other: "Side") -> Subject:
        """The other side's modules are pinned too, or an installed copy could stand in for one."""
        return Subject.at(
            self.checkout.project.source_roots,
            also_pin=top_level_modules(other.checkout.project.source_roots),
            python=self.interpreter,
            skip_missing=True,
        )

    def own_job(self, job: Job) -> Job:
        """`job` as this side implements it, under the same tolerance and timeout."""
        if self.build_failure:
            raise CaseFailed("error", self.build_failure)
        if job.sweep not in self.sweeps:
            return job
        own = self.sweeps[job.sweep].implementations.get(job.case.impl)
        if own is None:
            raise CaseFailed("skipped", f"its {job.sweep} has no implementation {job.case.impl}")
        return replace(job, implementation=replace(own, tolerance=job.implementation.tolerance))
