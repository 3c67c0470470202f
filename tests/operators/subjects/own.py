"""Operators as users write them, with and without mistakes, and kernels for them."""

import random
from functools import cache

import torch

from attnbench import Operator


class Plain(Operator):
    def inputs(self, case):
        return {"x": torch.randn(8, 16)}

    def reference(self, x):
        return x.exp()


def rounds_to_fp16(x):
    return x.half().float().exp()


def negates_lazily(x):
    return torch._neg_view(x.exp())


class Append(Operator):
    in_place = ("cache",)

    def inputs(self, case):
        return {"cache": torch.randn(8, 4), "new": torch.randn(2, 4), "at": torch.randperm(8)[:2]}

    def reference(self, cache, new, at):
        cache[at] = new


def appends(cache, new, at):
    cache.index_copy_(0, at, new)


def drops_a_row(cache, new, at):
    cache[at[0]] = new[0]


def spoils_another_input(cache, new, at):
    appends(cache, new, at)
    new.zero_()


class Fourier(Operator):
    def inputs(self, case):
        return {"x": torch.randn(8, 16, dtype=torch.complex64, requires_grad=True)}

    def reference(self, x):
        return torch.fft.fft(x)


def by_the_inverse(x):
    return (torch.fft.ifft(x.conj()) * 16).conj()


def conjugates_lazily(x):
    return torch.fft.fft(x).conj()


class ColumnMajor(Plain):
    def inputs(self, case):
        return {"x": torch.randn(16, 8, requires_grad=True).mT}


def needs_columns(x):
    assert x.stride() == (1, 8)
    return x.exp()


class Positive(Plain):
    def reference(self, x):
        return x > 0

    def dimensions(self, case, name):
        return ("row",)


def flips_a_row(x):
    return (x > 0) ^ (torch.arange(8) == 3)[:, None]


@cache
def _scale():
    return 2


class Cached(Plain):
    def reference(self, x):
        return x * _scale()


class Seeds(Plain):
    def inputs(self, case):
        torch.manual_seed(0)
        return super().inputs(case)


class DrawsFromPython(Operator):
    def inputs(self, case):
        return {"x": torch.randn(4), "scale": random.random()}

    def reference(self, x, scale):
        return x * scale


class Drops(Plain):
    def reference(self, x):
        return torch.dropout(x, 0.5, True)


class Nests(Plain):
    def inputs(self, case):
        return {"x": [torch.randn(4)]}


class NamesTwice(Plain):
    outputs = ("y", "y")

    def reference(self, x):
        return x + 1, x + 2


class ReturnsHardInputs(Plain):
    def hard_inputs(self, case):
        return {"large values": lambda inputs: {"x": 10 * inputs["x"]}}


class ImportsLate(Plain):
    def reference(self, x):
        import logits  # noqa: F401

        return x.exp()


class Misspells(Plain):
    def inputs(self, case):
        return {"x": torch.randn(case.row)}


class Forgets(Append):
    in_place = ()


class AxesInAList(Plain):
    axes = ("rows",)


class AxesOfOneName(Plain):
    axes = {"N": 1, "n": 2}  # noqa: RUF012
