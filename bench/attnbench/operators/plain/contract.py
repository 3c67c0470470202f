"""Mistakes in a user's operator that would otherwise pass a wrong kernel, or blame a right one."""

from collections import Counter
from collections.abc import Callable, Iterable

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from attnbench.core.feature import Probe
from attnbench.core.operator import Inputs
from attnbench.core.results import CaseFailed
from attnbench.core.ruler import have_same_bits, tensors_of
from attnbench.core.values import KnobValue


def at_fault(why: str) -> CaseFailed:
    return CaseFailed("error", f"the operator's {why}")


def check_inputs(inputs: object) -> None:
    if not isinstance(inputs, dict):
        raise at_fault("`inputs` must return a dict of arguments")
    for name, value in inputs.items():
        parts = () if isinstance(value, Tensor) else tree_leaves(value)
        if any(isinstance(each, Tensor | nn.Module) for each in parts):
            raise at_fault(f"input {name} holds tensors: give each of them as an input of its own")


def check_names(names: Iterable[str]) -> None:
    """Of the outputs and the gradients, of which one would go unchecked."""
    for name, count in Counter(names).items():
        if count > 1:
            raise at_fault(f"results include two that are named {name}: rename one")


def harden(inputs: Inputs, probe: Probe) -> None:
    def state() -> list[object]:
        return [(id(each), getattr(each, "_version", None)) for each in inputs.values()]

    before = state()
    if probe.shape(inputs) is not None and state() == before:
        raise at_fault(f"hard input {probe.name!r} must edit the inputs, and not return new ones")


def check_draws(draw: Callable[[int, Probe | None], Inputs], probes: Iterable[Probe]) -> None:
    """The values must follow from the seed, and from nothing else."""
    for probe in (*probes, None):
        first = draw(0, probe)
        if names := _differing(first, draw(0, probe)):
            why = f"{names[0]} differs between two draws from one seed"
            raise at_fault(f"{why}: make it with torch's own generator")
    has_values = any(each.numel() for each in tensors_of(first).values())
    # Several, as a small input may repeat itself by chance.
    if has_values and not any(_differing(first, draw(seed, None)) for seed in range(1, 9)):
        raise at_fault(
            "inputs are the same for every seed, so a kernel could remember its answer: "
            "draw them from torch's own generator, and do not seed it"
        )


def _differing(first: Inputs, second: Inputs) -> list[str]:
    plain = [name for name, one in first.items() if isinstance(one, KnobValue)]
    return [name for name in plain if repr(first[name]) != repr(second[name])] + [
        name for name, one in tensors_of(first).items() if not have_same_bits(one, second[name])
    ]
