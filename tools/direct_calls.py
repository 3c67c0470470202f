"""Holds attnbench's times for the operators' peers to those of calling each library directly.

    python tools/direct_calls.py

It needs a GPU. The direct calls use none of attnbench's code, and Triton's `do_bench` times them.
A peer that is not installed is left out.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import normalize
from triton.testing import do_bench

LIMIT = 0.05
DELTA = "op: gated-delta, heads: 32, key_heads: 16, d: 128, requests: q32k"
INDEXER = "op: indexer, heads: 64, d: 128, dtype: fp8, requests: q2ks32k"
TOP_K = (
    "heads: 128, kv_heads: 1, d: 576, head_dim_v: 512, latent: true, causal: true, top_k: 2k, "
    "requests: q2ks32k, page_size: 64"
)
QUERIES, KEYS = 2048, 32768
Call = Callable[[], Any]


def delta_rule(module: str) -> Call:
    q, k = normalize(torch.randn(2, 1, KEYS, 16, 128), dim=-1).bfloat16()
    v, beta = torch.randn(1, KEYS, 32, 128).bfloat16(), torch.randn(1, KEYS, 32).sigmoid()
    g = (-torch.logspace(-3, 0.2, 32) * torch.randn_like(beta).exp()).clamp_min(-5)
    tensors = q, k, v, g, beta.bfloat16()
    if module.startswith("flashinfer"):
        tensors = q[0], k[0], v[0], g[0].exp(), beta[0]
    return partial(
        import_module(module).chunk_gated_delta_rule,
        *tensors,
        initial_state=torch.randn(1, 32, 128, 128) / 4,
        output_final_state=True,
        cu_seqlens=torch.tensor([0, KEYS], dtype=torch.int32),
    )


def sparse_mla(module: str) -> Call:
    """Each key has a merit that drifts from query to query, and the best 2,048 are chosen."""
    q, k = torch.randn(QUERIES, 128, 576).bfloat16(), torch.randn(KEYS, 1, 576).bfloat16()
    merit = torch.randn(KEYS) + 0.1 * torch.randn(QUERIES, KEYS)
    indices = merit.topk(2048).indices.int()[:, None]
    attend = import_module(module).flash_mla_sparse_fwd
    return partial(attend, q, k, indices, 576**-0.5, use_legacy=True)


def indexer(module: str) -> Call:
    q, k = (torch.randn(*rows, 128).to(torch.float8_e4m3fn) for rows in [(QUERIES, 64), [KEYS]])
    weights, ones = torch.randn(QUERIES, 64) / 90, torch.ones(KEYS)
    if module == "deep_gemm":
        stops = torch.arange(KEYS - QUERIES, KEYS, dtype=torch.int32) + 1
        logits = import_module(module).fp8_mqa_logits
        return partial(logits, q, (k, ones), weights, stops * 0, stops, max_seqlen_k=KEYS)
    starts = [torch.tensor([0, length], dtype=torch.int32) for length in (QUERIES, KEYS)]
    return partial(
        import_module(module).DSA.indexer_forward_wrapper,
        *(q, k[:, None], weights),
        ratio=1,
        precision="fp8",
        q_scale=torch.ones_like(weights),
        k_scale=ones[:, None],
        cu_seqlens_q=starts[0],
        cu_seqlens_k=starts[1],
        max_seqlen_q=QUERIES,
        max_seqlen_k=KEYS,
        q_causal_offsets=starts[1][1:] - QUERIES,
    )


PEERS = {
    "fla": (DELTA, delta_rule, "fla.ops.gated_delta_rule"),
    "flashinfer": (DELTA, delta_rule, "flashinfer.gdn_prefill"),
    "flash-qla": (DELTA, delta_rule, "flash_qla"),
    "flashmla": (TOP_K, sparse_mla, "flash_mla"),
    "deep-gemm": (INDEXER, indexer, "deep_gemm"),
    "cudnn": (INDEXER, indexer, "cudnn"),
}


def direct_call(peer: str) -> Call:
    os.environ["FLA_FLASH_QLA"] = "0"  # or fla would hand the call on
    _, make, module = PEERS[peer]
    with torch.device("cuda"):
        return make(module)


def direct_seconds(call: Call) -> float:
    """Briefly, as the power cap would lower the clocks in a long loop."""
    return float(do_bench(call, warmup=2, rep=20, return_mode="median")) / 1e3


def our_cases(peers: list[str]) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{peer}.yaml") for peer in peers]
        for peer, path in zip(peers, paths, strict=True):
            matrix = f"{{impl: {peer}, {PEERS[peer][0]}}}"
            path.write_text(f"matrix: {matrix}\nmeasure: {{timeout: 600}}")
        command = [sys.executable, "-m", "attnbench", "run", "--json", *paths]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["cases"]


def report(direct: dict[str, float]) -> bool:
    """Whether every peer passed the check, with a time within the limit."""
    agreed = []
    for case in our_cases([*direct]):
        ours, theirs = case["seconds"] or float("nan"), direct[case["impl"]]
        agreed.append(abs(ours / theirs - 1) <= LIMIT)
        times = f"{ours * 1e6:8.1f} µs, directly {theirs * 1e6:8.1f} µs: {ours / theirs - 1:+.1%}"
        print(f"{case['impl']:11} {case['status']:8}{times}  {case['reason'] or ''}")
    return bool(agreed) and all(agreed)


if __name__ == "__main__":
    found = [peer for peer, (*_, module) in PEERS.items() if find_spec(module.partition(".")[0])]
    sys.exit(not report({peer: direct_seconds(direct_call(peer)) for peer in found}))
