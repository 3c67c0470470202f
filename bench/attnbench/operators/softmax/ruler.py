"""Softmax attention in a worker: its tensors in the entry's layout, and their check."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnbench.core.case import ELEMENT_BYTES, Device
from attnbench.core.feature import Probe
from attnbench.core.implementation import Implementation
from attnbench.core.mismatch import wrong_form
from attnbench.core.results import CaseFailed, Errors, Seen
from attnbench.core.ruler import Arguments, FindFunction, Ruler, Tensors, gradient_name, tensors_of
from attnbench.operators.softmax.built_in_masks import CHUNKED
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.check import BY_KEY, Check
from attnbench.operators.softmax.cost import tensor_sizes
from attnbench.operators.softmax.features.mask import built_in_size
from attnbench.operators.softmax.inputs import Inputs
from attnbench.operators.softmax.layouts import Layout
from attnbench.operators.softmax.probes import check_probes
from attnbench.operators.softmax.visibility import evaluate_seen

_LAYOUT_ADVICE = "`layout` looks wrong: the function seems to use {}"
_OTHER_LAYOUT = {"bhsd": "bshd", "bshd": "bhsd"}


class SoftmaxRuler(Ruler):
    positional = ("q", "k", "v")

    def __init__(self, case: Case, entry: Implementation, find_function: FindFunction) -> None:
        self._case, self._tolerance, self._find_function = case, entry.tolerance, find_function
        self._layout = Layout(case, entry.layout, 0.0 if entry.reads_unused_slots else torch.nan)
        self._untried = [*case.active_features]
        timed = (feature.timed_probe(case) for feature in case.active_features)
        self.timed_probe = next(filter(None, timed), None)
        self.probes = check_probes(case, bounded_scores=entry.bounded_scores)
        if self.timed_probe:
            self.probes = [
                Probe("random values", lambda inputs: None, every_value=True),
                *self.probes,
            ]
            if case.inputs_digest:
                self.timed_probe = replace(self.timed_probe, shape=_Mirrored(self.timed_probe))

    def draw(self, seed: int, probe: Probe | None = None) -> Inputs:
        inputs = Inputs(self._case, seed, self._find_function, probe)
        while self._untried:  # only once: before a timed call, none of the user's code may run
            self._untried.pop().try_out(inputs)
        return inputs

    def arguments(self, inputs: Inputs) -> Arguments:
        return self._layout.arguments(inputs)

    def link(self, given: Arguments) -> None:
        for feature in self._case.active_features:
            feature.link(given, self._case)

    def leaves(self, inputs: Inputs) -> Sequence[str]:
        learned = (name for each in inputs.features for name in each.learned)
        return [*("qk" if inputs.v is None else "qkv"), *learned]

    def outputs(self, returned: Sequence[Any]) -> dict[str, Any]:
        """Many kernels return (output, lse)."""
        return {"output": returned[0]}

    def upstream(self, inputs: Inputs, outputs: Tensors) -> Tensors:
        assert inputs.d_out is not None
        return {"output": self._layout.arrange(inputs.d_out)}

    def count(self, device: Device) -> Seen:
        """The mask does not depend on the values, so they are kept small."""
        on = tuple(
            each for each in self._case.features if each[0] in ("inputs", "mask", "requests")
        )
        case = replace(self._case, device=device, head_dim=1, dtype="bf16", features=on)
        return evaluate_seen(Inputs(case, 0, self._find_function))

    def check(
        self,
        inputs: Inputs,
        results: Tensors,
        probe: Probe | None,
        every_value: bool,
    ) -> Errors:
        layout, by_token = self._layout, ("output", "dQ", *BY_KEY)
        _check_forms(layout, inputs, results)
        packed = {
            name: layout.pack(each) if name in by_token else each for name, each in results.items()
        }
        try:
            check = Check(inputs, layout, packed, self._tolerance, probe)
            return check.run(every_value=every_value, unrounded=self._unrounded(inputs, probe))
        except CaseFailed as failure:
            if _is_right_in_the_other_layout(layout, inputs, results["output"], self._tolerance):
                advice = _LAYOUT_ADVICE.format(_OTHER_LAYOUT[layout.dense])
                raise CaseFailed("wrong", advice, failure.mismatch) from None
            raise

    def sources(self, given: Arguments) -> Sequence[Tensor] | None:
        case = self._case
        most_keys = case.kv_len, case.window, case.feature("top_k"), built_in_size(case, CHUNKED)
        return None if 1 in most_keys else [given["v"].detach()]

    def must_read(self, seen: Seen | None) -> tuple[int, int]:
        sizes = tensor_sizes(self._case, seen)
        return sizes.k + sizes.v, ELEMENT_BYTES[self._case.feature("kv_dtype") or self._case.dtype]

    def _unrounded(self, inputs: Inputs, probe: Probe | None) -> Inputs | None:
        """The values that FP8 ones were made from, for the kind whose error is reported."""
        case = self._case
        if "k_scale" not in inputs.extras or probe is not self.timed_probe:
            return None
        wide = tuple(each for each in case.features if each[0] != "kv_dtype")
        case = replace(case, dtype=case.output_dtype, features=wide)
        return Inputs(case, inputs.generator.initial_seed(), self._find_function, probe)


class _Mirrored:
    """Makes captured values new, with the same scores: it flips the signs of whole columns."""

    def __init__(self, probe: Probe) -> None:
        self._load, self._captured = probe.shape, list[Tensor]()

    def __call__(self, inputs: Inputs) -> None:
        tensors = [each for each in (inputs.q, inputs.k, inputs.v) if each is not None]
        sinks = [inputs.extras["sinks"]] if "sinks" in inputs.extras else []
        if not self._captured:
            for each in sinks:  # a capture may lack them, and every process must keep the same
                each.copy_(torch.linspace(-1, 1, len(each)))
            self._load(inputs)
            self._captured = [each.clone() for each in (*tensors, *sinks)]
        for each in sinks:
            each.copy_(self._captured[-1])
        draw = partial(torch.randint, 2, generator=inputs.generator, device=inputs.q.device)
        of_keys, of_values = (1 - 2 * draw(each.shape[-1:]) for each in (tensors[0], tensors[-1]))
        signs = of_keys, of_keys, of_values
        for tensor, captured, sign in zip(tensors, self._captured, signs, strict=False):
            torch.mul(captured, sign, out=tensor)


def _check_forms(layout: Layout, inputs: Inputs, results: Tensors) -> None:
    output = inputs.q.new_empty(()).expand(*inputs.q.shape[:2], inputs.case.value_dim)
    by_token = {"output": output, "dQ": inputs.q, "dK": inputs.k, "dV": inputs.v}
    like = {gradient_name(name): each for name, each in tensors_of(inputs.extras).items()}
    like |= {name: layout.arrange(each) for name, each in by_token.items() if each is not None}
    for name, result in results.items():
        wanted = like[name]
        if (
            result.dtype == torch.bfloat16 and "k_scale" in inputs.extras
        ):  # from FP8, under any queries
            wanted = wanted.new_empty((), dtype=result.dtype).expand(wanted.shape)
        if failure := wrong_form(name, result, shape=wanted.shape, dtype=wanted.dtype):
            why = failure.reason
            if wanted.dim() == 4 and wanted.shape != result.shape == wanted.transpose(1, 2).shape:
                why += f". {_LAYOUT_ADVICE.format(_OTHER_LAYOUT[layout.dense])}"
            raise CaseFailed("wrong", why, failure.mismatch)


def _is_right_in_the_other_layout(
    layout: Layout, inputs: Inputs, output: Tensor, tolerance: float
) -> bool:
    """Such a function takes heads for tokens, and tokens for heads."""
    case = inputs.case
    if case.features or case.dtype == "fp8" or case.seq_len % case.kv_len or inputs.v is None:
        return False
    swapped = replace(
        case,
        pass_="forward",
        heads=case.seq_len,
        kv_heads=case.kv_len,
        seq_len=case.heads,
        kv_len=case.kv_heads,
    )
    theirs = Layout(swapped, "bhsd" if layout.dense == "bshd" else "bshd")
    misread = Inputs(swapped, 0, inputs.find_function)
    misread.q, misread.k, misread.v = (
        theirs.pack(layout.arrange(tensor)) for tensor in (inputs.q, inputs.k, inputs.v)
    )
    with suppress(CaseFailed):
        Check(misread, theirs, {"output": theirs.pack(output)}, tolerance, None).run(
            every_value=False
        )
        return True
    return False
