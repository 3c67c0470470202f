"""The sweeps and the code that lie at hand, committed or not, in a project or outside any."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from attnbench.core.case import Device
from attnbench.core.errors import UsageError
from attnbench.core.results import Measurement
from attnbench.core.spec import Definition
from attnbench.measure.definitions import operator_finder
from attnbench.measure.environment import probe_environment
from attnbench.project import checkout
from attnbench.project.build import built
from attnbench.project.config import Project
from attnbench.project.subject import Subject, top_level_modules
from attnbench.sweep.model import Axes, Sweep
from attnbench.sweep.select import find_sweeps, shipped_configs

NO_GPU = Measurement(status="skipped", reason="the sweep needs a GPU, and none is usable here")


def configs_folder(project: Project | None) -> Path:
    return project.root / project.configs if project else shipped_configs()


def can_run(device: Device) -> bool:
    return device == "cpu" or probe_environment().gpu is not None


def load_sweeps(
    names: Sequence[str], project: Project | None, axes: Axes = (), *, caller: Subject | None = None
) -> list[Sweep]:
    """Reads all of them before it fails, so that one pass names every broken file.

    `caller` has the path and the functions of a Python process that asks.
    """
    if axes and names:
        raise UsageError(
            f"{names[0]!r} is no axis. Give either sweeps, or axes with no spaces in them, as in "
            "N=1k,4k. To run part of a sweep, use --case"
        )
    if axes:
        from attnbench.sweep.one_off import one_off_sweep

        return [
            one_off_sweep(
                axes, has_gpu=can_run("cuda"), find=operators_at_hand(project, (), caller)
            )
        ]
    configs = configs_folder(project)
    if not (paths := find_sweeps(names, configs)):
        raise UsageError(f"{configs} holds no sweep (*.yaml): `attnbench init` writes one")
    sweeps, mistakes = read_each(paths, project, caller)
    if mistakes:
        raise UsageError("\n".join(mistakes))
    return sweeps


def read_each(
    paths: Sequence[Path], project: Project | None, caller: Subject | None = None
) -> tuple[list[Sweep], list[str]]:
    """The sweeps that can be read, and what is wrong with the others."""
    from attnbench.sweep.load import load_sweep  # slow, and `--help` can do without

    sweeps, mistakes = [], []
    find = operators_at_hand(project, [path.resolve().parent for path in paths], caller)
    for path in paths:
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        try:
            sweeps.append(load_sweep(shown, has_gpu=lambda: can_run("cuda"), find=find))
        except UsageError as error:
            mistakes.append(str(error))
    return sweeps, mistakes


def operators_at_hand(
    project: Project | None, folders: Sequence[Path] = (), caller: Subject | None = None
) -> Callable[[str], Definition]:
    """From the project's sources, or else from `folders` or the current one."""

    def subject_for(module: str) -> Subject:
        roots = project.source_roots if project else ()
        subject = Subject.at([*roots, *_holding([module], folders, top_level_modules(roots))])
        return replace(caller or subject, roots=subject.roots, pinned=subject.pinned)

    return operator_finder(subject_for)


@contextmanager
def work_tree_subject(project: Project | None, sweeps: Sequence[Sweep]) -> Iterator[Subject]:
    if project is None:
        yield _loose_subject(sweeps)
        return
    roots = project.source_roots
    if project.asv_config.get("build_command"):
        # In a copy, since a command written for asv's checkouts may well clean the tree first.
        build = built(
            checkout.work_tree(project), probe_environment()
        )  # which lasts while it is held
        roots = build.source_roots
    one_offs = [sweep for sweep in sweeps if sweep.arguments]
    yield Subject.at([*roots, *_nearby(one_offs, beyond=top_level_modules(roots))])


def _nearby(sweeps: Sequence[Sweep], beyond: Collection[str] = ()) -> list[Path]:
    """The folders that hold a module which the sweeps name: their own, or the current one."""
    modules = {module for sweep in sweeps for job in sweep.jobs for module in job.modules}
    return _holding(modules, [sweep.path.resolve().parent for sweep in sweeps], beyond)


def _holding(
    modules: Iterable[str], folders: Sequence[Path], beyond: Collection[str]
) -> list[Path]:
    names = {module.partition(".")[0] for module in modules}
    names -= {"attnbench", "attnkernels", "__main__", *beyond}
    return [
        folder
        for folder in dict.fromkeys([*folders, Path.cwd()])
        if any((folder / name).is_dir() or (folder / f"{name}.py").is_file() for name in names)
    ]


def _loose_subject(sweeps: Sequence[Sweep]) -> Subject:
    """Outside a project, a sweep's modules lie beside it, or in this folder, or are installed."""
    subject = Subject.at(_nearby(sweeps))
    # The shipped kernels are a subject too, so that they are compiled in parallel.
    if (shipped := find_spec("attnkernels")) and shipped.origin:
        roots = (*subject.roots, Path(shipped.origin).parents[1])
        return replace(subject, roots=roots, pinned=subject.pinned | {"attnkernels"})
    return subject
