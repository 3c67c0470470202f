"""torch's own attention, as `prepare` functions."""

import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from attnbench.measure.worker.reference import visible
from attnbench.measure.worker.workload import Call
from attnbench.workload.case import Case

BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "math": SDPBackend.MATH,
}

# A pin lasts until the case is unloaded: entering it at each call would count as host time.
pinned_backends = ExitStack()


def sdpa(case: Case, q: Tensor, k: Tensor, v: Tensor, *, backend: str | None) -> Call:
    if backend:
        pinned_backends.enter_context(sdpa_kernel(BACKENDS[backend]))
    options: dict[str, Any] = {"enable_gqa": case.kv_heads != case.heads}
    if case.causal and case.window is None and case.seq_len == case.kv_len:
        options["is_causal"] = True
    elif case.causal and (case.window is not None or case.seq_len > 1):
        # `is_causal` aligns top-left, and knows no window.
        rows, keys = (torch.arange(n, device=q.device) for n in (case.seq_len, case.kv_len))
        options["attn_mask"] = visible(case, rows[:, None], keys)
    call: Any = partial(scaled_dot_product_attention, q, k, v, **options)
    call.attnbench_backend = _chosen_backend(q, k, v, options)
    return call  # type: ignore[no-any-return]


def _chosen_backend(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> str:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            choice = SDPBackend(torch._fused_sdp_choice(q, k, v, **options))
        except RuntimeError as error:
            # torch explains itself in warnings, most of them about the back ends not pinned.
            notes = (str(warning.message).partition(" (Triggered")[0] for warning in caught)
            causes = [n for n in notes if not n.endswith(("because:", "runtime disabled."))]
            raise NotImplementedError(" ".join(causes) or str(error)) from None
    return next((name for name, known in BACKENDS.items() if known == choice), choice.name.lower())


def flex(case: Case, q: Tensor, k: Tensor, v: Tensor) -> Call:
    from torch.nn.attention import flex_attention  # it imports dynamo, which takes a second

    if case.device == "cpu":
        raise NotImplementedError("flex is measured on a GPU only")
    # Past its limit of shapes, dynamo would quietly run the slow eager version.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 2**16
    torch._functorch.config.donated_buffer = False  # backward runs many times on one forward
    shift, window = case.kv_len - case.seq_len, case.window or case.kv_len

    def sees(batch: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        return (row + shift >= key) & (row + shift - key < window)

    mask = None
    if case.causal:
        mask = flex_attention.create_block_mask(
            sees, None, None, case.seq_len, case.kv_len, q.device
        )
    compiled = torch.compile(flex_attention.flex_attention, dynamic=False, fullgraph=True)
    return partial(compiled, q, k, v, block_mask=mask, enable_gqa=case.kv_heads != case.heads)
