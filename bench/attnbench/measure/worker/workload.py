"""A case's tensors, and the call that is timed on them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnbench.measure.results import CaseFailed
from attnbench.measure.subject import Subject
from attnbench.measure.worker.pinning import resolve
from attnbench.sweep.model import Job
from attnbench.workload.case import DType

TORCH_DTYPES: dict[DType, torch.dtype] = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
}

Call = Callable[[], Any]


class Inputs(NamedTuple):
    """Seen as (batch, heads, seq, head_dim), whichever way they lie in memory."""

    q: Tensor
    k: Tensor
    v: Tensor
    d_out: Tensor  # empty for a forward pass


class Workload:
    def __init__(self, subject: Subject, job: Job) -> None:
        self.job = job
        case, implementation = job.case, job.implementation
        self._keywords = {**implementation.kwargs, **dict(case.knobs)}
        if implementation.call:
            self._keywords["causal"] = case.causal
            if case.window is not None:
                self._keywords["window"] = case.window
        self._function = resolve(subject, implementation.target, self._keywords)
        self._seq_first = implementation.layout == "bshd"

    def allocate(self) -> Inputs:
        case = self.job.case

        def empty(heads: int, length: int) -> Tensor:
            middle = (length, heads) if self._seq_first else (heads, length)
            shape = (case.batch, *middle, case.head_dim)
            tensor = torch.empty(shape, dtype=TORCH_DTYPES[case.dtype], device=case.device)
            return self._swap_layout(tensor)

        return Inputs(
            q=empty(case.heads, case.seq_len),
            k=empty(case.kv_heads, case.kv_len),
            v=empty(case.kv_heads, case.kv_len),
            d_out=empty(case.heads, 0 if case.pass_ == "forward" else case.seq_len),
        )

    def randomise(self, inputs: Inputs, seed: int) -> Inputs:
        generator = torch.Generator(self.job.case.device).manual_seed(seed)
        for tensor in inputs:
            self._swap_layout(tensor).normal_(generator=generator)
        return inputs

    def bind(self, inputs: Inputs) -> Call:
        """Does the untimed preparation, and returns the call to time."""
        pass_ = self.job.case.pass_
        q, k, v, d_out = (self._swap_layout(tensor).detach() for tensor in inputs)
        leaves = [tensor.requires_grad_(pass_ != "forward") for tensor in (q, k, v)]
        if self.job.implementation.call:
            forward = partial(self._function, *leaves, **self._keywords)
        else:
            forward = self._function(self.job.case, *leaves, **self._keywords)
            if not callable(forward):
                raise CaseFailed("error", "`prepare` must return the callable to time")
        self.backend: str | None = getattr(forward, "attnbench_backend", None)
        if pass_ == "forward":
            return forward
        saved = _output(forward()) if pass_ == "backward" else None

        def differentiate() -> tuple[Tensor, ...]:
            out = _output(forward()) if saved is None else saved
            if not out.requires_grad:
                raise NotImplementedError("no backward pass: its output has no gradient")
            return out, *torch.autograd.grad(out, leaves, d_out, retain_graph=saved is not None)

        return differentiate

    def results(self, returned: Any) -> dict[str, Tensor]:
        """What a bound call returned, by name, and seen as the inputs are."""
        tensors = [_output(returned)] if self.job.case.pass_ == "forward" else returned
        named = zip(("output", "dQ", "dK", "dV"), tensors, strict=False)
        return {name: self._swap_layout(tensor.detach()) for name, tensor in named}

    def _swap_layout(self, tensor: Tensor) -> Tensor:
        return tensor.transpose(1, 2) if self._seq_first and tensor.dim() == 4 else tensor


def _output(returned: Any) -> Tensor:
    """Many kernels return (output, lse)."""
    out = returned[0] if isinstance(returned, tuple | list) and returned else returned
    if not isinstance(out, Tensor):
        raise CaseFailed("wrong", f"returned {type(out).__name__}, not a tensor")
    return out
