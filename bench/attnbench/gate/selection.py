"""What the user asked to gate, and which sweeps that means on each side."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from attnbench.core.case import Device
from attnbench.core.errors import UsageError
from attnbench.gate.sweep_files import load_in_checkout
from attnbench.project.checkout import Checkout
from attnbench.sweep.model import Sweep
from attnbench.sweep.select import Shard, all_sweeps, find_sweeps


@dataclass(frozen=True, kw_only=True)
class Selection:
    sweeps: Sequence[str] = ()
    case_globs: Sequence[str] = ()
    device: Device | None = None
    shard: Shard | None = None


@dataclass(frozen=True, kw_only=True)
class Found:
    sweeps: dict[str, Sweep]
    unknown: dict[str, UsageError]  # names that mean nothing in this checkout
    invalid: dict[str, UsageError]
    wanting_gpu: set[str]  # of `device: any`, where there is none


def read_sweeps(names: Sequence[str], checkout: Checkout, *, top: Path, has_gpu: bool) -> Found:
    """`top` is the user's work tree: a path into it means the same path in this checkout."""
    configs = checkout.project.root / checkout.project.configs
    found = Found(sweeps={}, unknown={}, invalid={}, wanting_gpu=set())
    paths = [] if names else find_sweeps([], configs)
    for name in names:
        try:
            paths += _find(name, configs, top, checkout.top)
        except UsageError as error:
            found.unknown[name] = UsageError(checkout.as_user_knows_it(str(error)))
    # Once more, all together: this refuses two files of one name.
    for path in find_sweeps([str(path) for path in paths], configs) if paths else ():
        try:
            found.sweeps[path.stem], wants_gpu = load_in_checkout(path, checkout, has_gpu=has_gpu)
        except UsageError as error:
            found.invalid[path.stem] = UsageError(checkout.as_user_knows_it(str(error)))
            continue
        if wants_gpu:
            found.wanting_gpu.add(path.stem)
    return found


def former_names(base: Checkout, head: Checkout) -> list[str]:
    """The base's sweeps that the head lacks, and so may have renamed."""
    old, new = (
        [path.stem for path in all_sweeps(side.project.root / side.project.configs)]
        for side in (base, head)
    )
    return [name for name in old if name not in new]


def _find(name: str, configs: Path, top: Path, checkout_top: Path) -> list[Path]:
    def in_checkout(path: Path) -> Path:
        path = path.resolve()
        return checkout_top / path.relative_to(top) if path.is_relative_to(top) else path

    try:
        paths = find_sweeps([name], configs)
        if all(path.is_absolute() and path.is_relative_to(checkout_top) for path in paths):
            return paths
    except UsageError:
        # The path may be in this checkout though it is gone from the work tree.
        if "/" not in name:
            raise
    return find_sweeps([str(in_checkout(Path(name)))], configs)
