"""The sweeps and the code that lie at hand, committed or not, in a project or outside any."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from attnbench.errors import UsageError
from attnbench.measure.environment import probe_environment
from attnbench.measure.results import Measurement
from attnbench.measure.subject import Subject
from attnbench.project import checkout
from attnbench.project.build import built
from attnbench.project.config import Project
from attnbench.sweep.model import Sweep
from attnbench.sweep.select import find_sweeps, shipped_configs
from attnbench.workload.case import Device

NO_GPU = Measurement(status="skipped", reason="the sweep needs a GPU, and none is usable here")


def configs_folder(project: Project | None) -> Path:
    return project.root / project.configs if project else shipped_configs()


def can_run(device: Device) -> bool:
    return device == "cpu" or probe_environment().gpu is not None


def load_sweeps(names: Sequence[str], project: Project | None) -> list[Sweep]:
    """Reads all of them before it fails, so that one pass names every broken file."""
    configs = configs_folder(project)
    if not (paths := find_sweeps(names, configs)):
        raise UsageError(f"{configs} holds no sweep (*.yaml): `attnbench init` writes one")
    sweeps, mistakes = read_each(paths)
    if mistakes:
        raise UsageError("\n".join(mistakes))
    return sweeps


def read_each(paths: Sequence[Path]) -> tuple[list[Sweep], list[str]]:
    """The sweeps that can be read, and what is wrong with the others."""
    from attnbench.sweep.load import load_sweep  # slow, and `--help` can do without

    sweeps, mistakes = [], []
    for path in paths:
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        try:
            sweeps.append(load_sweep(shown, has_gpu=lambda: can_run("cuda")))
        except UsageError as error:
            mistakes.append(str(error))
    return sweeps, mistakes


@contextmanager
def work_tree_subject(project: Project | None, sweeps: Sequence[Sweep]) -> Iterator[Subject]:
    if project is None:
        yield _loose_subject(sweeps)
    elif not project.asv_config.get("build_command"):
        yield Subject.at(project.source_roots)
    else:
        # In a copy, since a command written for asv's checkouts may well clean the tree first.
        copy = built(checkout.work_tree(project))
        yield Subject.at(copy.source_roots)


def _loose_subject(sweeps: Sequence[Sweep]) -> Subject:
    """Outside a project, a sweep's modules lie beside it, or in this folder, or are installed."""
    modules = {module for sweep in sweeps for job in sweep.jobs for module in job.modules}
    names = {module.partition(".")[0] for module in modules} - {"attnbench", "attnkernels"}
    nearby = dict.fromkeys([*(sweep.path.resolve().parent for sweep in sweeps), Path.cwd()])
    subject = Subject.at(
        folder
        for folder in nearby
        if any((folder / name).is_dir() or (folder / f"{name}.py").is_file() for name in names)
    )
    # The shipped kernels are a subject too, so that they are compiled in parallel.
    if (shipped := find_spec("attnkernels")) and shipped.origin:
        roots = (*subject.roots, Path(shipped.origin).parents[1])
        return replace(subject, roots=roots, pinned=subject.pinned | {"attnkernels"})
    return subject
