"""torch's `scaled_dot_product_attention`, with its own choice of back end or with one pinned."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from attnbench.implementations.entry import Call, Implementation, name_backend, until_unloaded
from attnbench.workload.case import Case
from attnbench.workload.features.score import BIASES

if TYPE_CHECKING:
    from torch import Tensor

BACKENDS = {
    "cudnn": "CUDNN_ATTENTION",
    "flash": "FLASH_ATTENTION",
    "efficient": "EFFICIENT_ATTENTION",
    "math": "MATH",
}
MASK_ALIGNMENT = 16  # of its rows, or torch copies the mask in every call

ENTRIES = {
    f"sdpa-{backend}" if backend else "sdpa": Implementation(
        prepare=f"{__name__}:prepare",
        kwargs={"backend": backend},
        supports=("scale", "head_dim_v", "latent", "mask", "score"),
    )
    for backend in (None, *BACKENDS)
}


def prepare(
    case: Case,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    backend: str | None,
    scale: float | None = None,
    mask_mod: Callable[..., Tensor] | None = None,
    score_mod: Callable[..., Tensor] | None = None,
) -> Call:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    if score_mod and case.feature("score") not in BIASES:
        raise NotImplementedError("score: SDPA can add a bias, but not change the scores")
    if backend:
        until_unloaded.enter_context(sdpa_kernel(getattr(SDPBackend, BACKENDS[backend])))
    options: dict[str, Any] = {"scale": scale, "enable_gqa": case.kv_heads != case.heads}
    chosen = None
    if mask_mod or score_mod or case.window:
        options["attn_mask"] = _additive_mask(case, q, mask_mod, score_mod)
    elif case.causal and case.seq_len == case.kv_len:
        options["is_causal"] = True
    elif case.causal and case.seq_len > 1:  # `is_causal` would align top-left
        if chosen := _lower_right_backend(case, q, k, v):
            from torch.nn.attention.bias import causal_lower_right

            options["attn_mask"] = causal_lower_right(case.seq_len, case.kv_len)
        else:
            options["attn_mask"] = _additive_mask(case, q, None, None)
    call = partial(scaled_dot_product_attention, q, k, v, **options)
    return name_backend(call, chosen or _chosen_backend(q, k, v, options))


def _lower_right_backend(case: Case, q: Tensor, k: Tensor, v: Tensor) -> str | None:
    """For any other back end, `causal_lower_right` would build a dense mask in every call."""
    from torch.backends import cuda

    if case.device != "cuda" or case.seq_len > case.kv_len:
        return None
    call = cuda.SDPAParams(q, k, v, None, 0.0, False, case.kv_heads != case.heads)
    if cuda.can_use_flash_attention(call):
        return "flash"
    return "efficient" if cuda.can_use_efficient_attention(call) else None


def _additive_mask(
    case: Case,
    q: Tensor,
    mask_mod: Callable[..., Tensor] | None,
    score_mod: Callable[..., Tensor] | None,
) -> Tensor:
    """In q's dtype, since torch would convert a boolean one in every call."""
    import torch

    from attnbench.workload.reference import in_band
    from attnbench.workload.visibility import index_grid

    indices = index_grid(case, case.runs[0])
    bias = q.new_zeros((1, 1, case.seq_len, case.kv_len), requires_grad=False)
    if score_mod:
        bias = score_mod(bias.float(), *indices).to(q.dtype)
    band = in_band(case, indices[2] + case.kv_len - case.seq_len, indices[3])
    for seen in (band, mask_mod and mask_mod(*indices)):
        if seen is not None:
            bias = torch.where(seen, bias, -torch.inf)
    padding = -case.kv_len % MASK_ALIGNMENT
    return torch.nn.functional.pad(bias, (0, padding))[..., : case.kv_len] if padding else bias


def _chosen_backend(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> str:
    import torch
    from torch.nn.attention import SDPBackend

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            choice = SDPBackend(torch._fused_sdp_choice(q, k, v, **options)).name
        except RuntimeError as error:
            # torch explains itself in warnings, most of them about the back ends not pinned.
            notes = (str(warning.message).partition(" (Triggered")[0] for warning in caught)
            causes = [n for n in notes if not n.endswith(("because:", "runtime disabled."))]
            raise NotImplementedError(" ".join(causes) or str(error)) from None
    return next((name for name, known in BACKENDS.items() if known == choice), choice.lower())
