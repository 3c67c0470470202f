"""A job's function, and the call that is timed on a case's tensors."""

import time
from functools import partial
from inspect import unwrap
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnbench.core.feature import Probe
from attnbench.core.implementation import Call
from attnbench.core.results import CaseFailed, Mismatch
from attnbench.core.ruler import Arguments, Tensors, gradient_name, tensors_of, with_changed
from attnbench.measure.worker.early_start import EarlyStart
from attnbench.measure.worker.loading import load_implementation, ruler_for
from attnbench.measure.worker.seal import lifted
from attnbench.measure.worker.timers import synchronise
from attnbench.operators import operator_of
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job

UPSTREAM = "gradient of "  # begins the name of one that flows into an output


class Prepared(NamedTuple):
    forward: Call
    arguments: Arguments  # the function's, and the gradients that flow into its outputs


class Workload:
    def __init__(self, subject: Subject, job: Job) -> None:
        self.job, self.case = job, job.case
        case, implementation = job.case, job.implementation
        self._keywords = {**implementation.kwargs, **dict(case.knobs)}
        for name in operator_of(case).keywords if implementation.call else ():
            if (value := case.axes[name]) is not None:
                self._keywords[name] = value
        self.ruler = ruler_for(subject, job)
        with lifted:
            loaded = load_implementation(subject, job, self.ruler, self._keywords)
        self._function, self.library = loaded
        # A sent function that names a sent operator's class gives its own globals to that class.
        own = None if job.definition else getattr(unwrap(self._function), "__globals__", None)
        self.early_start = EarlyStart(subject, own)
        self.has_prepare = bool(implementation.prepare) or implementation.is_adapted(case)
        self.gradients: dict[str, str] = {}  # the input that each belongs to
        self._forms: Tensors = {}
        self.backend: str | None = None
        self.dense_mask = False
        self.prepare_times: list[float] = []

    def draw(self, seed: int, probe: Probe | None) -> Arguments:
        inputs = self.ruler.draw(seed, probe)
        arguments = self.ruler.arguments(inputs)
        if self.case.pass_ == "forward":
            return arguments
        self.gradients = {gradient_name(name): name for name in self.ruler.leaves(inputs)}
        shapes = [each.shape for each in tensors_of(arguments).values()]
        if not self._forms or shapes != self._shapes:  # only a call tells its outputs' forms
            layout = self.ruler.memory_format
            copies = {
                name: x.clone(memory_format=layout) for name, x in tensors_of(arguments).items()
            }
            outputs = self._outputs(lifted(self.prepare(arguments | copies).forward))
            self._forms = {
                name: torch.empty(x.shape, dtype=x.dtype, device="meta")
                for name, x in outputs.items()
            }
            self._shapes: list[torch.Size] = shapes
        upstream = self.ruler.upstream(inputs, self._forms)
        return arguments | {UPSTREAM + name: each for name, each in upstream.items()}

    def prepare(self, held: Arguments) -> Prepared:
        arguments = dict(held)
        for name in self.gradients.values():
            arguments[name] = held[name].detach().requires_grad_()
        self.ruler.link(arguments)
        keywords = {name: each for name, each in arguments.items() if not name.startswith(UPSTREAM)}
        keywords |= self._keywords
        tensors = [keywords.pop(name) for name in self.ruler.positional]
        call = partial(self._function, *tensors, **keywords)
        forward = self._plan(tensors, keywords) if self.has_prepare else call
        if changed := [arguments[name] for name in self.ruler.in_place]:
            return Prepared(lambda: with_changed(forward(), changed), arguments)
        return Prepared(forward, arguments)

    def _plan(self, tensors: list[Tensor], keywords: Arguments) -> Call:
        clock, wait = time.perf_counter, partial(synchronise, self.case.device)
        wait()
        with lifted:
            started = clock()
            forward: Call = self._function(self.case, *tensors, **keywords)
            wait()
            self.prepare_times.append(clock() - started)
        if not callable(forward):
            raise CaseFailed("error", "`prepare` must return the callable to time")
        self.backend = getattr(forward, "attnbench_backend", None)
        self.dense_mask = getattr(forward, "attnbench_dense_mask", False)
        return forward

    def bind(self, prepared: Prepared) -> Call:
        """The call to time. A backward pass alone gets a forward pass of its own, here."""
        forward, arguments = prepared
        if self.case.pass_ == "forward":
            return forward
        leaves = [arguments[name] for name in self.gradients.values()]
        saved = self._outputs(lifted(forward)) if self.case.pass_ == "backward" else None

        def differentiate() -> Tensors:
            outputs = saved or self._outputs(forward())
            ends = [
                (x, arguments[UPSTREAM + name]) for name, x in outputs.items() if x.requires_grad
            ]
            if not ends:
                raise NotImplementedError("no backward pass: its output has no gradient")
            if any(out.shape != d_out.shape for out, d_out in ends):
                return outputs  # for the check to name
            outs, d_outs = zip(*ends, strict=True)
            found = torch.autograd.grad(outs, leaves, d_outs, bool(saved), materialize_grads=True)
            return outputs | dict(zip(self.gradients, found, strict=True))

        return differentiate

    def results(self, returned: Any) -> Tensors:
        """What a bound call returned, by name."""
        return self._outputs(returned) if self.case.pass_ == "forward" else dict(returned)

    def _outputs(self, returned: Any) -> Tensors:
        outputs = self.ruler.outputs(with_changed(returned))
        for name, each in outputs.items():
            if not issubclass(kind := type(each), Tensor):
                mismatch = Mismatch(tensor=name, expected="Tensor", got=kind.__name__)
                raise CaseFailed("wrong", f"returned {kind.__name__}, not a tensor", mismatch)
        return outputs
