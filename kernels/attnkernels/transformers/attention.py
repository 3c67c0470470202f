"""One layer's attention, as transformers calls for it."""

from typing import Any

import torch
from torch import Tensor

from attnkernels.flash import flash_attention
from attnkernels.transformers.masks import options_of

# Models pass these on to every layer.
IN_THE_MASK = {"sliding_window", "position_ids", "cache_position", "seq_idx"}
FOLLOW_FROM_THE_STARTS = {"cu_seq_lens_k", "max_length_q", "max_length_k"}
NOT_FOR_ATTENTION = {
    *("use_cache", "return_dict", "output_hidden_states", "output_router_logits"),
    *("input_ids", "labels", "shift_labels", "num_items_in_batch", "logits_to_keep"),
}
# Where these matter, the model has already put them in the mask.
FROM_THE_PROCESSOR = {"token_type_ids", "mm_token_type_ids", "image_sizes", "grid_thw"}
KNOWN = IN_THE_MASK | FOLLOW_FROM_THE_STARTS | NOT_FOR_ATTENTION | FROM_THE_PROCESSOR


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    position_bias: Tensor | None = None,
    indices: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    deterministic: bool = False,
    output_attentions: bool | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """`s_aux` has a sink for each head, and `sinks` one for each query."""
    if output_attentions:
        raise NotImplementedError('output_attentions needs attn_implementation="eager"')
    if unknown := [name for name in others if name not in KNOWN and others[name] is not None]:
        raise NotImplementedError(
            f"{type(module).__name__} passes {', '.join(unknown)} to its attention, which "
            'attnkernels does not know: use attn_implementation="eager"'
        )
    if attention_mask is not None:
        options = options_of(attention_mask, cu_seq_lens_q, indices, query, key)
    elif cu_seq_lens_q is indices is None and _needs_no_mask(module, is_causal, query, key):
        options = {"causal": bool(is_causal) and query.shape[2] > 1}
    else:
        raise NotImplementedError(
            f"{type(module).__name__} gives attnkernels no mask to go by: "
            'use attn_implementation="eager"'
        )
    if position_bias is not None:
        added = options.get("bias")
        options = {**options, "bias": position_bias if added is None else position_bias + added}
    out = flash_attention(
        query,
        key,
        value,
        scale=scaling,
        softcap=softcap,
        sinks=s_aux,
        dropout=dropout,
        deterministic=deterministic,
        return_lse=sinks is not None,
        **options,
    )
    if sinks is not None:
        out = (out[0] * torch.sigmoid(out[1][..., None] - sinks)).to(out[0].dtype)
    return out.transpose(1, 2).contiguous(), None


def _needs_no_mask(
    module: torch.nn.Module, is_causal: bool | None, query: Tensor, key: Tensor
) -> bool:
    """If only the module says that it is causal, SDPA believes it, and eager attention does not."""
    if query.shape[2] == 1:
        return True
    if is_causal is None:
        return not getattr(module, "is_causal", False)
    return not is_causal or query.shape[2] == key.shape[2]
