"""A job's function, and the call that is timed on a case's tensors."""

import time
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnbench.core.implementation import Call
from attnbench.core.results import CaseFailed
from attnbench.core.ruler import Arguments, gradient_name
from attnbench.measure.worker.loading import load_implementation, ruler_for
from attnbench.measure.worker.timers import synchronise
from attnbench.operators import operator_of
from attnbench.project.subject import Subject
from attnbench.sweep.model import Job


class Workload:
    def __init__(self, subject: Subject, job: Job) -> None:
        self.job, self.case = job, job.case
        case, implementation = job.case, job.implementation
        self._keywords = {**implementation.kwargs, **dict(case.knobs)}
        self.operator = operator_of(case)
        for name in self.operator.keywords if implementation.call else ():
            if (value := case.axes[name]) is not None:
                self._keywords[name] = value
        self.ruler = ruler_for(subject, job)
        self._function, self.library = load_implementation(subject, job, self.ruler, self._keywords)
        self._forms: dict[str, Tensor] = {}
        self.backend: str | None = None
        self.dense_mask = False
        self.prepare_times: list[float] = []

    def arguments(self, inputs: Any) -> Arguments:
        """The function's, and the gradients that flow into its outputs."""
        arguments, self.leaves = self.ruler.arguments(inputs), self.ruler.leaves(inputs)
        if self.case.pass_ == "forward":
            return arguments
        if not self._forms:
            outputs = self._outputs(self.prepare(self.for_function(copy_of(arguments)))())
            self._forms = {name: each.detach().to("meta") for name, each in outputs.items()}
        upstream = self.ruler.upstream(inputs, self._forms)
        return arguments | {f"d {name}": each for name, each in upstream.items()}

    def bind(self, arguments: Arguments) -> Call:
        """Does the untimed preparation, and returns the call to time."""
        given, pass_ = self.for_function(arguments), self.case.pass_
        forward = self.prepare(given)
        if pass_ == "forward":
            return forward
        leaves = [given[name] for name in self.leaves]
        saved = self._outputs(forward()) if pass_ == "backward" else None

        def differentiate() -> dict[str, Tensor]:
            outputs = saved or self._outputs(forward())
            ends = [(x, arguments[f"d {name}"]) for name, x in outputs.items() if x.requires_grad]
            if not ends:
                raise NotImplementedError("no backward pass: its output has no gradient")
            if any(out.shape != d_out.shape for out, d_out in ends):
                return outputs  # for the check to name
            outs, d_outs = zip(*ends, strict=True)
            found = torch.autograd.grad(outs, leaves, d_outs, bool(saved), materialize_grads=True)
            return outputs | dict(zip(map(gradient_name, self.leaves), found, strict=True))

        return differentiate

    def for_function(self, arguments: Arguments) -> Arguments:
        given = {name: value for name, value in arguments.items() if not name.startswith("d ")}
        for name in self.leaves:
            given[name] = given[name].detach().requires_grad_(self.case.pass_ != "forward")
        self.ruler.link(given)
        return given

    def prepare(self, given: Arguments) -> Call:
        keywords = {**given, **self._keywords}
        tensors = [keywords.pop(name) for name in self.ruler.positional]
        if self.job.implementation.call and not self.job.implementation.is_adapted(self.case):
            return partial(self._function, *tensors, **keywords)
        synchronise(self.case.device)
        started = time.perf_counter()
        forward: Call = self._function(self.case, *tensors, **keywords)
        synchronise(self.case.device)
        self.prepare_times.append(time.perf_counter() - started)
        if not callable(forward):
            raise CaseFailed("error", "`prepare` must return the callable to time")
        self.backend = getattr(forward, "attnbench_backend", None)
        self.dense_mask = getattr(forward, "attnbench_dense_mask", False)
        return forward

    def results(self, returned: Any) -> dict[str, Tensor]:
        """What a bound call returned, by name."""
        named = self._outputs(returned) if self.case.pass_ == "forward" else returned
        return {name: tensor.detach() for name, tensor in named.items()}

    def _outputs(self, returned: Any) -> dict[str, Tensor]:
        is_several = isinstance(returned, tuple | list) and returned
        outputs = self.ruler.outputs(returned if is_several else [returned])
        for each in outputs.values():
            if not isinstance(each, Tensor):
                raise CaseFailed("wrong", f"returned {type(each).__name__}, not a tensor")
        return outputs


def copy_of(arguments: Arguments) -> Arguments:
    """Contiguous, so that no transpose is timed."""
    return {
        name: value.clone(memory_format=torch.contiguous_format)
        if isinstance(value, Tensor)
        else value
        for name, value in arguments.items()
    }
