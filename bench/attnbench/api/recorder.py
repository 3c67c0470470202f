"""Sees a model's SDPA calls, and puts each in a sweep's terms."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.overrides import TorchFunctionMode

from attnbench.workload.captured import CAPTURED, Call
from attnbench.workload.inputs import TORCH_DTYPES

HIDDEN_BELOW = -5000  # models hide a key by adding -10,000 or less to its score
_SDPA = torch._C._nn.scaled_dot_product_attention
_DTYPE_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}


class Recorder(TorchFunctionMode):
    def __init__(self, limit: int | None) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._limit = limit

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is _SDPA:
            function = self._attend
        elif function is functional.multi_head_attention_forward:
            # A mode does not see the calls within a function that it has seen.
            with patch.object(functional, "scaled_dot_product_attention", self._attend):
                return function(*args, **kwargs or {})
        return function(*args, **kwargs or {})

    def _attend(self, *args: Any, **kwargs: Any) -> Tensor:
        out: Tensor = _SDPA(*args, **kwargs)
        if len(self.calls) != self._limit:
            try:
                with torch.no_grad():
                    self.calls.append(_describe(out, *args, **kwargs))
            except NotImplementedError as reason:
                warnings.warn(f"attnbench left out an attention call: {reason}", stacklevel=3)
        return out


def _describe(
    out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Call:
    if out.is_nested or out.is_meta or not out.numel() or not key.numel():
        raise NotImplementedError("its tensors are nested, or hold no values")
    if dropout_p:
        warnings.warn("attnbench replays attention calls without their dropout", stacklevel=4)
    # The output's type, since autocast converts the arguments after we have seen them.
    dtype = out.dtype if out.dtype in _DTYPE_NAMES else torch.float32
    batch = out.shape[:-3]
    q, k, v = (_four_axes(each, batch, dtype) for each in (query, key, value))
    q = q.expand(-1, out.shape[-3] if out.dim() > 2 else 1, -1, -1)
    if k.shape[1] != v.shape[1]:
        raise NotImplementedError("K and V have different numbers of heads")
    queries, keys = q.shape[2], k.shape[2]
    options: dict[str, Any] = {"dtype": _DTYPE_NAMES[dtype]}
    if scale is not None:
        if scale <= 0:
            raise NotImplementedError(f"its scale is {scale}")
        options["scale"] = float(f"{scale:.10g}")
    if isinstance(attn_mask, CausalBias):
        is_causal = attn_mask.variant == CausalVariant.UPPER_LEFT
        attn_mask, options["causal"] = None, not is_causal
    if is_causal and attn_mask is None and queries <= keys:
        # SDPA aligns top-left, so no query sees the keys beyond the last one's own.
        k, v, options["causal"] = k[:, :, :queries], v[:, :, :queries], True
        is_causal = False
    tensors = {"q": q, "k": k, "v": v}
    if is_causal or attn_mask is not None:
        seen = torch.ones(1, 1, queries, keys, dtype=torch.bool)
        seen = seen.tril() if is_causal else seen
        if attn_mask is not None:
            mask = _four_axes(_unexpanded(attn_mask), batch if len(batch) > 1 else None)
            seen = seen & (mask > HIDDEN_BELOW if mask.is_floating_point() else mask)
            if mask.is_floating_point() and (bias := mask.where(seen, 0)).any():
                tensors["bias"], options["score"] = bias, CAPTURED
        options |= _band(seen)
        if "mask" in options:
            tensors["mask"] = seen
    return Call({name: each.contiguous() for name, each in tensors.items()}, options)


def _four_axes(tensor: Tensor, batch: Sequence[int] | None, dtype: Any = None) -> Tensor:
    """A copy on the CPU, with the axes before the heads as one."""
    tensor = tensor.detach().to("cpu", dtype, copy=True)[(None,) * (4 - tensor.dim())]
    if batch:
        tensor = tensor.expand(*batch, *tensor.shape[-3:])
    return tensor.flatten(0, -4)


def _unexpanded(mask: Tensor) -> Tensor:
    return mask[tuple(slice(None if stride else 1) for stride in mask.stride())]


def _band(seen: Tensor) -> dict[str, Any]:
    """`causal` and `window` if they say all of the mask, as more kernels can then run it."""
    if seen.all():
        return {}
    queries, keys = seen.shape[2:]
    causal = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    if (seen & ~causal).any():
        return {"mask": CAPTURED}
    window = int(seen[0, 0, -1].sum())
    if window and (seen == causal.triu(keys - queries - window + 1)).all():
        return {"causal": True} | ({"window": window} if window < keys else {})
    return {"causal": queries > 1, "mask": CAPTURED}
