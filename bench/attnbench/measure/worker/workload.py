"""A job's function, and the call that is timed on a case's tensors."""

import time
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnbench.core.implementation import Call
from attnbench.core.results import CaseFailed
from attnbench.core.ruler import Arguments, gradient_name
from attnbench.measure.subject import Subject
from attnbench.measure.worker.loading import find_function, load_implementation
from attnbench.measure.worker.timers import synchronise
from attnbench.operators import operator_of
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
        self._function, self.library = load_implementation(subject, job, self._keywords)
        self.ruler = self.operator.ruler(case, implementation, partial(find_function, subject))
        self.backend: str | None = None
        self.dense_mask = False
        self.prepare_times: list[float] = []

    def bind(self, arguments: Arguments) -> Call:
        """Does the untimed preparation, and returns the call to time."""
        given, pass_ = self.for_function(arguments), self.case.pass_
        forward = self.prepare(given)
        if pass_ == "forward":
            return forward
        leaves, d_out = [given[name] for name in self._leaves(arguments)], arguments["d_out"]
        saved = _output(forward()) if pass_ == "backward" else None

        def differentiate() -> tuple[Tensor, ...]:
            out = _output(forward()) if saved is None else saved
            if not out.requires_grad:
                raise NotImplementedError("no backward pass: its output has no gradient")
            if out.shape != d_out.shape:
                return (out,)  # for the check to name
            retained = saved is not None
            return out, *torch.autograd.grad(out, leaves, d_out, retained, materialize_grads=True)

        return differentiate

    def for_function(self, arguments: Arguments) -> Arguments:
        given = {name: value for name, value in arguments.items() if name != "d_out"}
        for name in self._leaves(arguments):
            given[name] = given[name].detach().requires_grad_(self.case.pass_ != "forward")
        self.ruler.link(given)
        return given

    def prepare(self, given: Arguments) -> Call:
        keywords = {**given, **self._keywords}
        tensors = [keywords.pop(name) for name in self.ruler.positional]
        if self.job.implementation.call:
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

    def results(self, returned: Any, arguments: Arguments) -> dict[str, Tensor]:
        """What a bound call returned, by name."""
        tensors = [_output(returned)] if self.case.pass_ == "forward" else returned
        names = ["output", *map(gradient_name, self._leaves(arguments))]
        return {name: tensor.detach() for name, tensor in zip(names, tensors, strict=False)}

    def _leaves(self, arguments: Arguments) -> list[str]:
        return [name for name in self.ruler.leaves if name in arguments]


def copy_of(arguments: Arguments) -> Arguments:
    """Contiguous, so that no transpose is timed."""
    return {
        name: value.clone(memory_format=torch.contiguous_format)
        if isinstance(value, Tensor)
        else value
        for name, value in arguments.items()
    }


def _output(returned: Any) -> Tensor:
    """Many kernels return (output, lse)."""
    out = returned[0] if isinstance(returned, tuple | list) and returned else returned
    if not isinstance(out, Tensor):
        raise CaseFailed("wrong", f"returned {type(out).__name__}, not a tensor")
    return out
