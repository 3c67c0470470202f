"""Each kernel's part in a call, from the traces of the calls that were timed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median, median_high

from attnbench.core.results import Kernel
from attnbench.measure.worker.trace import Launch

LONGEST_NAME = 120  # C++ templates run to thousands of characters


def describe_kernels(
    calls: Sequence[Sequence[Launch]], known: Mapping[str, Kernel]
) -> tuple[Kernel, ...]:
    """Those of a usual call, in the order of launching. With no trace, those that are `known`."""
    if not calls:
        return tuple(map(_shortened, known.values()))
    kernels: dict[str, Kernel] = {}
    times: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in calls])
    for number, call in enumerate(calls):
        for name, seconds in call:
            kernel = _shortened(known.get(name, Kernel(name=name)))
            kernels.setdefault(kernel.name, kernel)
            times[kernel.name][number].append(seconds)
    timed = (
        replace(
            kernel,
            launches=median_high(map(len, times[name])),
            seconds=median(map(sum, times[name])),
        )
        for name, kernel in kernels.items()
    )
    return tuple(kernel for kernel in timed if kernel.launches)


def _shortened(kernel: Kernel) -> Kernel:
    return replace(kernel, name=kernel.name[:LONGEST_NAME])
