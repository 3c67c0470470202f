"""An `Operator` in a worker: its tensors, and their check."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnbench.core.case import Case, Device
from attnbench.core.feature import Probe
from attnbench.core.mismatch import wrong_form
from attnbench.core.operator import Inputs, Operator
from attnbench.core.results import CaseFailed, Errors, Mismatch, Seen
from attnbench.core.ruler import (
    Arguments,
    Ruler,
    Tensors,
    gradient_name,
    have_same_bits,
    tensors_of,
    with_changed,
)
from attnbench.operators.plain.check import Check, in_float64, is_inexact
from attnbench.operators.plain.contract import (
    at_fault,
    check_draws,
    check_inputs,
    check_names,
    harden,
)
from attnbench.text.wording import counted

OTHER_DRAWS = 7


class Draw(NamedTuple):
    arguments: Inputs
    leaves: Sequence[str]
    seed: int


class PlainRuler(Ruler):
    memory_format = torch.preserve_format

    def __init__(
        self, operator: Operator, case: Case, tolerance: float, positional: Sequence[str] = ()
    ) -> None:
        self._operator, self._case, self._tolerance = operator, case, tolerance
        self.positional, self.reference = positional, operator.reference
        self.in_place = operator.in_place
        if not isinstance(hard := operator.hard_inputs(case), Mapping):
            raise at_fault("`hard_inputs` must return a dict from a name to a function")
        self.probes = [Probe(*each) for each in hard.items()]

    def draw(self, seed: int, probe: Probe | None = None) -> Draw:
        with _seeded(seed, self._case.device):
            inputs = self._operator.inputs(self._case)
            check_inputs(inputs)
            leaves = [name for name, each in tensors_of(inputs).items() if each.requires_grad]
            inputs = {**inputs, **{name: inputs[name].detach() for name in leaves}}
            if probe:
                harden(inputs, probe)
        if self._case.pass_ != "forward" and not leaves:
            raise CaseFailed("error", "none of the operator's inputs has `requires_grad=True`")
        if unknown := [name for name in self.in_place if not torch.is_tensor(inputs.get(name))]:
            raise at_fault(f"`in_place` names {unknown[0]}, which is no tensor among its inputs")
        return Draw(inputs, leaves, seed)

    def arguments(self, inputs: Draw) -> Arguments:
        return inputs.arguments

    def leaves(self, inputs: Draw) -> Sequence[str]:
        return inputs.leaves

    def outputs(self, returned: Sequence[Any]) -> dict[str, Any]:
        names, count = self._operator.outputs, len(returned) - len(self.in_place)
        if len(names) != count:
            names = ["output"] if count == 1 else [f"output {at}" for at in range(count)]
        outputs = dict(zip([*names, *self.in_place], returned, strict=True))
        if len(outputs) < len(returned):
            check_names([*names, *self.in_place])
        return outputs

    def upstream(self, inputs: Draw, outputs: Tensors) -> Tensors:
        with _seeded(inputs.seed + 1, self._case.device):
            return {
                name: torch.randn(each.shape, dtype=each.dtype)
                for name, each in outputs.items()
                if is_inexact(each) and each.element_size() > 1
            }

    def count(self, device: Device) -> Seen:
        operator, case = self._operator, self._case
        if device == case.device:
            check_draws(lambda seed, probe: self.draw(seed, probe).arguments, self.probes)
        if (size := operator.least_bytes(case)) is None:
            here = PlainRuler(operator, replace(case, device=device), 1)
            inputs = here.draw(0)
            given = tensors_of(inputs.arguments)
            outputs = here._solve(inputs.arguments).values()
            forward = sum(each.nbytes for each in (*given.values(), *outputs))
            gradients = [*(given[name] for name in inputs.leaves), *outputs]
            backward = forward + sum(each.nbytes for each in gradients if is_inexact(each))
            size = {"forward": forward, "backward": backward}.get(case.pass_, forward + backward)
        return Seen(flops=int(operator.flops(case) or 0), bytes=int(size))

    def check(
        self, inputs: Draw, results: Tensors, probe: Probe | None, every_value: bool
    ) -> Errors:
        leaves = inputs.leaves if self._case.pass_ != "forward" else ()
        check_names([*self._operator.outputs, *map(gradient_name, leaves)])
        gradients = {gradient_name(name): name for name in leaves}
        outputs = {name: each for name, each in results.items() if name not in gradients}
        upstream = self.upstream(inputs, outputs) if leaves else {}
        has_bursts = probe is not None and probe.name in self._operator.ill_conditioned
        check = Check(self._case, inputs.arguments, self._tolerance, has_bursts=has_bursts)
        for part in self._operator.parts(self._case, inputs.arguments, every_value):
            naive, back = self._solve_with_gradients(part.inputs, leaves)
            if len(naive) != len(outputs):
                got, wanted = (len(each) - len(self.in_place) for each in (outputs, naive))
                why = f"it returns {counted(got, 'tensor')}, and the reference {wanted}"
                raise CaseFailed("wrong", why, Mismatch(tensor="output", expected=wanted, got=got))
            for name, each in naive.items():
                own = part.cut(name, outputs[name])
                if failure := wrong_form(name, own, shape=each.shape, dtype=each.dtype):
                    raise failure
            flowing = {name: part.cut(name, each) for name, each in upstream.items()}
            naive |= back(flowing)
            with in_float64(part.inputs) as wide:
                exact, back = self._solve_with_gradients(wide, leaves)
                exact |= back(flowing)
            for name, whole in results.items():
                cut = partial(part.cut, gradients.get(name, name))
                dimensions = self._operator.dimensions(self._case, gradients.get(name, name))
                counts = name in gradients or self._case.pass_ != "backward"
                answers = exact[name].detach(), naive[name].detach()
                typical_size = partial(self._typical_size, name, inputs.seed, probe, leaves)
                check.hold(name, whole, cut, answers, dimensions, counts, typical_size)
        return check.errors

    def _typical_size(
        self, name: str, seed: int, probe: Probe | None, leaves: Sequence[str]
    ) -> float:
        sizes = []
        for other in (self.draw(seed + 2 * step, probe) for step in range(1, OTHER_DRAWS + 1)):
            part, *_ = self._operator.parts(self._case, other.arguments, False)
            results, back = self._solve_with_gradients(part.inputs, leaves)
            results |= back(self.upstream(other, results))
            sizes.append(max(results[name].detach().abs().flatten().tolist(), default=0.0))
        return median(size if size < math.inf else 0.0 for size in sizes)

    def differ_only_where_free(self, seed: int, first: Tensors, second: Tensors) -> bool:
        inputs = self.draw(seed)
        names = {gradient_name(name): name for name in inputs.leaves}
        return all(
            have_same_bits(
                *(part.cut(names.get(name, name), each[name]) for each in (first, second))
            )
            for part in self._operator.parts(self._case, inputs.arguments, True)
            for name in first
        )

    def sources(self, given: Arguments) -> Sequence[Tensor]:
        return [each.detach() for each in tensors_of(given).values() if each.numel()]

    def _solve(self, inputs: Inputs) -> Tensors:
        """On copies, as a reference may work in place."""
        copies = {name: each.clone() for name, each in tensors_of(inputs).items()}
        states = [each.get_state() for each in _generators(self._case.device)]
        returned = self._operator.reference(**inputs | copies)
        if not all(
            map(torch.equal, states, (x.get_state() for x in _generators(self._case.device)))
        ):
            raise at_fault("reference draws random values: draw them in `inputs` instead")
        outputs = self.outputs(with_changed(returned, [copies[name] for name in self.in_place]))
        if len(tensors_of(outputs)) != len(outputs):
            hint = ". If it only changes inputs, name them in `in_place`" * (returned is None)
            raise at_fault(f"reference must return a tensor, or a tuple of them{hint}")
        return outputs

    def _solve_with_gradients(self, inputs: Inputs, names: Sequence[str]) -> tuple[Tensors, Any]:
        """The outputs, and a function from their gradients to those of the named inputs."""
        leaves = {name: inputs[name].detach().requires_grad_() for name in names}
        outputs = self._solve(inputs | leaves)

        def back(upstream: Tensors) -> Tensors:
            ends = [name for name in upstream if outputs[name].requires_grad]
            if not leaves:
                return {}
            found = torch.autograd.grad(
                [outputs[name] for name in ends],
                list(leaves.values()),
                [upstream[name].to(outputs[name].dtype) for name in ends],
                materialize_grads=True,
            )
            return dict(zip(map(gradient_name, leaves), found, strict=True))

        return outputs, back


def _generators(device: Device) -> list[torch.Generator]:
    if device == "cpu":
        return [torch.default_generator]
    torch.cuda.init()  # which makes its generators
    return [torch.cuda.default_generators[0], torch.default_generator]


@contextmanager
def _seeded(seed: int, device: Device) -> Iterator[None]:
    states = {each: each.get_state() for each in _generators(device)}
    dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        for each in states:
            each.manual_seed(seed)
        with torch.device(device):
            yield
    finally:
        torch.set_default_dtype(dtype)
        for each, state in states.items():
            each.set_state(state)
