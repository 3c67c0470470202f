"""The mask that a model makes once in each step, and hands to each of its layers."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers import masking_utils

from attnkernels.compat import is_eager
from attnkernels.mask import MaskMod, as_mask, make_mask
from attnkernels.tiles import FEW_QUERIES

PAIRS_WORTH_SORTING = 2**18  # with fewer, that takes the host longer than it saves the GPU


class Rule(Tensor):
    """Stands for eager attention's mask, (batch, 1, queries, keys), and takes no memory.

    Some models compute with their mask. They then get that tensor, and so the right result.
    """

    asked: dict[str, Any]  # of the mask function
    lengths: tuple[int, int]  # the end of `shape`, which takes microseconds to read
    options: dict[str, Any]  # of `flash_attention`
    documents: Tensor | None  # the `cu_seq_lens_q` that the options have taken in

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _ABOUT_IT:
            return super().__torch_function__(func, types, args, kwargs)
        if func in (Tensor.contiguous, Tensor.detach):
            return args[0]
        args, kwargs = tree_map_only(cls, _as_tensor, (args, kwargs or {}))
        return func(*args, **kwargs)


_ABOUT_IT = {
    Tensor.dim,
    Tensor.size,
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")),
    *(Tensor.requires_grad.__get__, Tensor.requires_grad.__set__),  # type: ignore[attr-defined]
}


def mask_for_a_step(**asked: Any) -> Tensor:
    """Takes what transformers gives to any mask function. Not all models can do with None."""
    # The fake tensors of `torch.export` cannot become a Rule, unless Dynamo traces them.
    if torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling():
        return _written_out(asked)
    queries, keys, band = asked["q_length"], asked["kv_length"], _band(asked)
    if queries <= FEW_QUERIES and band is None:  # not worth sorting
        return _written_out(asked)
    shape = asked["batch_size"], 1, queries, keys
    nan = torch.full((), torch.nan, dtype=asked["dtype"], device=asked["device"])
    rule = nan.expand(shape).as_subclass(Rule)
    rule.asked, rule.lengths, rule.documents = asked, (queries, keys), None
    if band is None:
        rule.options = {"mask": _sorted(_function_of(asked), shape, nan.device)}
    elif (padding := _key_padding(asked)) is None:
        rule.options = band
    elif queries <= FEW_QUERIES or shape[0] * queries * keys < PAIRS_WORTH_SORTING:
        rule.options = {**band, "bias": padding.to(nan.dtype).log()}
    else:
        rule.options = {**band, "mask": as_mask(padding, shape)}
    return rule


def options_of(
    mask: Tensor, starts: Tensor | None, chosen: Tensor | None, q: Tensor, k: Tensor
) -> dict[str, Any]:
    """`starts` are those of packed sequences, and `chosen` lists each query's keys."""
    if isinstance(mask, Rule) and chosen is None and mask.lengths == (q.shape[2], k.shape[2]):
        if starts is not None and starts is not mask.documents:
            own = masking_utils.and_masks(_function_of(mask.asked), _documents(starts, q, k))
            mask.options, mask.documents = {"mask": _sorted(own, mask.shape, q.device)}, starts
        return mask.options
    mask = _as_tensor(mask) if isinstance(mask, Rule) else mask
    if mask.shape[-1] > k.shape[2]:
        mask = mask[..., : k.shape[2]]
    options = {"mask" if mask.dtype == torch.bool else "bias": mask}
    if starts is not None:
        same = _evaluated(_documents(starts, q, k), (len(q), 1, q.shape[2], k.shape[2]), q.device)
        options["mask"] = same & options.get("mask", True)
    if chosen is not None:  # -1 stands for none, and lands in a spare column
        chosen = chosen[:, None] if chosen.dim() == 3 else chosen
        seen = chosen.new_zeros(*chosen.shape[:3], 1 + k.shape[2], dtype=torch.bool)
        options["mask"] = seen.scatter(3, chosen.long() + 1, True)[..., 1:] & options.get(
            "mask", True
        )
    return options


def _band(asked: dict[str, Any]) -> dict[str, Any] | None:
    """`causal` and `window`, if they say all that the mask's function does."""
    function, size = asked["mask_function"], asked.get("local_size")
    if function is masking_utils.bidirectional_mask_function:
        return {}
    ends = asked["q_offset"] + asked["q_length"], asked["kv_offset"] + asked["kv_length"]
    if isinstance(ends[0], Tensor) or ends[0] != ends[1]:  # a static cache
        return None
    if function is masking_utils.causal_mask_function:
        return {"causal": True}
    # transformers allows a skip only if nothing is laid over the window, or over the chunks.
    if size is None or size == getattr(asked.get("config"), "attention_chunk_size", None):
        return None
    if asked.get("allow_is_causal_skip"):
        return {"causal": True, "window": size}
    return {"window": size + 1} if asked.get("allow_is_bidirectional_skip") else None


def _key_padding(asked: dict[str, Any]) -> Tensor | None:
    """Looking at it waits for the GPU, once in a step, as with SDPA. Plain kernels gain by it."""
    keys, first = asked["kv_length"], asked["kv_offset"]
    padding: Tensor | None = masking_utils.prepare_padding_mask(
        asked["attention_mask"], keys, first
    )
    if padding is None:
        return None
    padding = padding[:, None, None, first : first + keys]
    may_look = is_eager() and not (padding.is_cuda and torch.cuda.is_current_stream_capturing())
    return None if may_look and padding.all() else padding


def _function_of(asked: dict[str, Any]) -> MaskMod:
    """With the padding, and counting from this step's first query and key."""
    function, keys, first = asked["mask_function"], asked["kv_length"], asked["kv_offset"]
    padding = masking_utils.prepare_padding_mask(asked["attention_mask"], keys, first)
    if padding is not None:
        function = masking_utils.and_masks(function, masking_utils.padding_mask_function(padding))
    moved: MaskMod = masking_utils.add_offsets_to_mask_function(function, asked["q_offset"], first)
    return moved


def _documents(starts: Tensor, q: Tensor, k: Tensor) -> MaskMod:
    batch, _, tokens, _ = q.shape
    if tokens != k.shape[2]:
        raise NotImplementedError("attnkernels takes cu_seq_lens_q only if the cache is empty")
    places = torch.arange(batch * tokens, device=q.device).view(batch, tokens)
    documents = torch.bucketize(places, starts.to(places), right=True)
    return lambda b, h, query, key: documents[b, query] == documents[b, key]


def _evaluated(function: MaskMod, shape: tuple[int, ...], device: torch.device) -> Tensor:
    batch, _, queries, keys = shape
    seen = masking_utils.sdpa_mask(
        batch_size=batch,
        q_length=queries,
        kv_length=keys,
        mask_function=function,
        allow_is_causal_skip=False,
        use_vmap=True,
        device=device,
    )
    return cast(Tensor, seen)


def _sorted(function: MaskMod, shape: tuple[int, ...], device: torch.device) -> Any:
    """A graph cannot count the partial blocks, so there the whole mask is written out."""
    if is_eager():
        return make_mask(function, shape[0], 1, shape[2], shape[3], device=device)
    return as_mask(_evaluated(function, shape, device), shape)


def _written_out(asked: dict[str, Any]) -> Tensor:
    mask: Tensor = masking_utils.eager_mask(**{**asked, "allow_is_bidirectional_skip": False})
    return mask


def _as_tensor(rule: Rule) -> Tensor:
    return _written_out(rule.asked)
