"""The values that are timed, and the hard ones that are only checked."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from attnbench.core.lengths import each_request, starts_of
from attnbench.core.operator import Inputs
from attnbench.operators.gated_delta.case import Case
from attnbench.operators.gated_delta.reference import LOWEST_G

# Of -g: the range of A·dt that Mamba-2's gate, which these layers use, is initialised with.
SLOWEST_RATE, FASTEST_RATE = 1e-3, 1.6
LOWEST_USUAL_G = -5
STATE_SIZE = 0.25  # about what a head with a long memory settles at
DISTINCT_KEYS = 3


def draw(case: Case) -> Inputs:
    tokens = (1, case.total_queries) if case.feature("requests") else (case.batch, case.seq_len)
    dtype, key_shape = case.torch_dtype, (*tokens, case.key_heads, case.head_dim)
    inputs = {
        "q": normalize(torch.randn(key_shape), dim=-1).to(dtype),
        "k": normalize(torch.randn(key_shape), dim=-1).to(dtype),
        "v": torch.randn(*tokens, case.heads, case.head_dim_v, dtype=dtype),
        "g": _log_decays(case, tokens),
        "beta": torch.randn(*tokens, case.heads).sigmoid().to(dtype),
        "initial_state": STATE_SIZE
        * torch.randn(case.batch, case.heads, case.head_dim, case.head_dim_v),
    }
    inputs = {name: each.requires_grad_() for name, each in inputs.items()}
    if case.feature("requests"):
        inputs["cu_seqlens"] = starts_of(each_request(case.runs)[0], case.device)
    return inputs


def _log_decays(case: Case, tokens: tuple[int, int]) -> Tensor:
    """Memories of under one token to a thousand. Every draw has them all: some kernels' speed
    depends on them."""
    shape = (case.heads, case.head_dim) if case.decay == "channel" else (case.heads,)
    rates = torch.logspace(math.log10(SLOWEST_RATE), math.log10(FASTEST_RATE), shape[-1])
    return (-rates * torch.randn(*tokens, *shape).exp()).clamp_min(LOWEST_USUAL_G)


def _forget_at_once(inputs: Inputs) -> None:
    """At half of the tokens. At all of them, the gradient of g would be rounding noise alone."""
    inputs["g"].masked_fill_(torch.rand_like(inputs["g"]) < 0.5, LOWEST_G)


def _forget_nothing(inputs: Inputs) -> None:
    inputs["g"].mul_(1e-4)


def _repeat_keys(inputs: Inputs) -> None:
    """Random keys hardly overlap, so they hide a rough solution of the chunk's system."""
    length = inputs["k"].shape[1]
    inputs["k"] = inputs["k"][:, torch.randint(min(DISTINCT_KEYS, length), (length,))]
    inputs["beta"].pow_(0.1)
    inputs["g"].mul_(1e-2)


def _keep_a_large_state(inputs: Inputs) -> None:
    """With weak writes and slow decays, it lasts to the end of the longest request."""
    length = inputs["k"].shape[1]
    inputs["initial_state"].mul_(30)
    inputs["beta"].mul_(min(inputs["k"].shape[-1] / length, 1))
    inputs["g"].div_(length)


HARD_INPUTS = {
    "decays near 0": _forget_at_once,
    "decays near 1": _forget_nothing,
    "repeated keys": _repeat_keys,
    "a large state that lasts": _keep_a_large_state,
}
