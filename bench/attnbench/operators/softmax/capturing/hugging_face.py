"""What a model of transformers knows of its attention, and SDPA is never told."""

from typing import Any

import torch
from torch import Tensor

from attnbench.operators.softmax.capturing import calls

ROWS_COMPARED = 4
MOST_ERROR = 0.05  # of the output's norm. Another rule is far further off, and rounding far less


def of_eager(
    returned: list[Any],
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    scaling: float | None = None,
    dropout: float = 0.0,
    **others: Any,
) -> calls.Call:
    """Each model has a function of its own, so its result must bear out how we read the call."""
    if dropout:
        raise NotImplementedError("eager attention had dropout, so call model.eval() first")
    mask = None if attention_mask is None else attention_mask[..., : key.shape[2]]
    if (bias := others.get("position_bias")) is not None:
        mask = bias if mask is None else bias + mask
    softcap, sinks = others.get("softcap"), others.get("s_aux")
    rows = slice(-ROWS_COMPARED, None)
    grouped = query[:, :, rows].float().unflatten(1, (key.shape[1], -1))
    scores = (grouped @ key.float()[:, :, None].mT).flatten(1, 2) * (
        scaling or key.shape[3] ** -0.5
    )
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    scores = scores if mask is None else scores + mask[:, :, rows]
    sink = scores.new_full((1,), -torch.inf) if sinks is None else sinks.float()[:, None, None]
    weights = torch.cat([scores, sink.expand(*scores.shape[:3], 1)], 3).softmax(3)[..., :-1]
    ours = (weights.unflatten(1, (key.shape[1], -1)) @ value.float()[:, :, None]).flatten(1, 2)
    error = (ours - returned[0][0].transpose(1, 2)[:, :, rows])[scores.amax(3) > calls.HIDDEN_BELOW]
    if not error.norm() <= MOST_ERROR * ours.norm():
        raise NotImplementedError(f"{type(module).__name__} does more than attnbench can replay")
    call = calls.of_sdpa(query, key, value, mask, scale=scaling)
    if softcap:
        call.options["softcap"] = float(softcap)
    if sinks is not None:
        call.tensors["sinks"], call.options["sinks"] = sinks.detach().float().cpu(), True
    return call


def unfolded(
    heads: int, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **named: Any
) -> Any:
    """To decode under a mask, it hands SDPA a group's heads as the rows of one head."""
    mask, *rest = rest or [named.pop("attn_mask", None)]  # type: ignore[assignment]
    if query.dim() == 4 and query.shape[1] < heads == query.shape[1:3].numel():
        query = query.flatten(1, 2)[:, :, None]
        if mask is not None and mask.shape[1] > 1:
            mask = mask.flatten(1, 2)[:, :, None]
    return calls.of_sdpa(query, key, value, mask, *rest, **named)
