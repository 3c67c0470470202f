"""One side of a comparison: a checkout, built and pinned, with its own `implementations`."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from attnbench.core.results import CaseFailed
from attnbench.gate.selection import Found
from attnbench.measure.environment import probe_environment
from attnbench.project.build import built
from attnbench.project.build_command import BuildFailed
from attnbench.project.checkout import Checkout
from attnbench.project.subject import ABSENT, Subject, top_level_modules
from attnbench.store.saved_gates import Version
from attnbench.sweep.model import Job, Sweep
from attnbench.sweep.select import all_sweeps

JobKey = tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class Side:
    checkout: Checkout
    sweeps: Mapping[str, Sweep] = field(default_factory=dict)
    invalid_sweeps: Mapping[str, str] = field(default_factory=dict)  # with what is wrong
    wanting_gpu: Collection[str] = ()  # sweeps that are on the CPU for want of one
    python: str | None = None
    build: Checkout | None = None
    build_failure: str | None = None
    # For cases that this side has under another name, or may have.
    stand_ins: Mapping[JobKey, Job] = field(default_factory=dict)
    replaced: frozenset[JobKey] = frozenset()  # dropped, while their kernel gets other cases
    doubts: Mapping[JobKey, str] = field(default_factory=dict)

    @property
    def interpreter(self) -> str:
        return self.python or sys.executable

    @property
    def code(self) -> Checkout:
        """Where its kernels are imported from."""
        return self.build or self.checkout

    @property
    def unread_sweeps(self) -> list[Path]:
        """Its files that are invalid, or were not asked for."""
        project = self.checkout.project
        paths = all_sweeps(project.root / project.configs)
        return [path for path in paths if path.stem not in self.sweeps and path.is_file()]

    @property
    def inputs(self) -> list[Path]:
        """The files that say what it measures, wherever they lie."""
        return [path for sweep in self.sweeps.values() for path in sweep.inputs]

    def with_sweeps(self, found: Found) -> "Side":
        invalid = {name: str(error) for name, error in found.invalid.items()}
        return replace(
            self, sweeps=found.sweeps, invalid_sweeps=invalid, wanting_gpu=found.wanting_gpu
        )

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
        """A failed build fails every case, so that the change which mends it is still checked."""
        try:
            machine = probe_environment(self.interpreter)
            return replace(self, build=built(self.checkout, machine, python=self.interpreter))
        except BuildFailed as failure:
            return replace(self, build_failure=str(failure))

    def subject(self, other: "Side") -> Subject:
        """The other side's modules are pinned too, or an installed copy could stand in for one."""
        theirs = top_level_modules(other.code.source_roots)
        subject = self.code.subject(also_pin=theirs, python=self.interpreter)
        # A version that does not say what it has may have any kernel, under another name.
        is_garbled = self.invalid_sweeps or self.checkout.config_mistake
        lists_kernels = bool(self.sweeps or self.unread_sweeps) and not is_garbled
        return replace(subject, skip_missing=lists_kernels)

    def own_job(self, job: Job) -> Job:
        """`job` as this side implements it, under the same check and timeout."""
        if failure := self.build_failure or self.doubts.get(job.key):
            raise CaseFailed("error", failure)
        case, name = job.case, job.case.impl
        if stand_in := self.stand_ins.get(job.key):
            case, own = stand_in.case, stand_in.implementation
        elif job.sweep not in self.sweeps:
            return job
        elif listed := self.sweeps[job.sweep].entry_for(case):
            own = listed
        else:
            reason = f"{name} {ABSENT}: its {job.sweep} has no implementation {name}"
            raise CaseFailed("skipped", reason)
        own = own.checked_as(job.implementation)
        return replace(job, case=case, implementation=own)
