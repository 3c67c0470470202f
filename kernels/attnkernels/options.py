"""A call's arguments that are not tensors, and the checks on the whole call."""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from attnkernels.operands import unexpanded
from attnkernels.problem import (
    Extras,
    Problem,
    check_features,
    check_limits,
    check_pairs,
    describe,
    describe_packed,
)
from attnkernels.tiles import Knobs


class Options(NamedTuple):
    causal: bool
    scale: float | None
    window: int | None
    ahead: int | None
    path: str | None
    block_m: int | None
    block_n: int | None
    num_warps: int | None
    num_stages: int | None
    softcap: float | None = None
    dropout: float | None = None
    learns_bias: bool = False  # set for the backward pass
    deterministic: bool = False
    batch_invariant: bool = False
    max_seqlen_q: int | None = None
    max_seqlen_k: int | None = None

    @property
    def knobs(self) -> Knobs:
        return Knobs(self.block_m, self.block_n, self.num_warps, self.num_stages)


def check(q: Tensor, k: Tensor, v: Tensor, options: Options, extras: Extras) -> Problem:
    causal, scale, window, ahead, path = options[:5]
    softcap, dropout, learns_bias, _, invariant, most_queries, most_keys = options[-7:]
    band = {"causal": causal, "scale": scale, "window": window, "ahead": ahead}
    if extras.cu_seqlens_q is None:
        problem = describe(q, k, v, **band)
    else:
        problem = describe_packed(q, k, v, extras, (most_queries, most_keys), **band)
    check_limits(problem)
    check_features(problem, softcap, extras)
    check_pairs(problem, dropout, extras)
    if path not in (None, "hopper", "portable"):
        raise ValueError(f'path must be "hopper", "portable" or None, not {path!r}')
    if not isinstance(invariant, bool):
        raise TypeError(f"batch_invariant must be True or False, not {invariant!r}")
    if invariant and dropout:
        raise ValueError("batch_invariant cannot hold with dropout, which follows the batch")
    options.knobs.check()
    lists = extras.mask_by_query
    return replace(
        problem,
        softcap=softcap and float(softcap),
        dropout=dropout and float(dropout),
        masked=lists is not None,
        masks_heads=lists is not None and lists.shape[1] > 1,
        biased=extras.bias is not None,
        biases_pairs=extras.bias is not None and 1 not in unexpanded(extras.bias).shape[2:],
        learns_bias=learns_bias,
        sloped=extras.alibi is not None,
        batch_invariant=invariant,
    )
