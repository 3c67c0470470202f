"""Holds a model's total to the attention kernels' time in a profile of its real step.

    pip install transformers
    python tools/profile_models.py

It needs a GPU. Each model has its published shape and random weights, and both sides run SDPA.
"""

import re
import sys
import tempfile
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
import transformers
from torch.profiler import ProfilerActivity, profile

import attnbench

LIMIT = 0.10
STEPS = 5
SMOLLM2_135M = transformers.LlamaConfig(
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    max_position_embeddings=8192,
)
# Each with its requests, their new tokens, and their keys.
WORKLOADS = [
    ("smollm2-135m", SMOLLM2_135M, 8, 4096, 4096),
    ("smollm2-135m", SMOLLM2_135M, 64, 1, 4096),
    ("modernbert-base", transformers.ModernBertConfig(), 8, 4096, 4096),
]
FUSED_ATTENTION = re.compile(r"aten::_scaled_dot_product_\w+_attention")


@torch.no_grad()
def profiled_step(config: Any, batch: int, queries: int, keys: int) -> Callable[[], float]:
    """Each call takes a step, and gives the seconds of its attention kernels."""
    with torch.device("cuda"):
        model = transformers.AutoModel.from_config(
            config, attn_implementation="sdpa", dtype=torch.bfloat16
        ).eval()
        tokens = torch.randint(1000, (batch, keys))
    past = model(tokens[:, :-queries]).past_key_values if queries < keys else None

    @torch.no_grad()
    def step() -> float:
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as trace:
            model(tokens[:, -queries:], **({"past_key_values": past} if queries < keys else {}))
            torch.cuda.synchronize()
        if past is not None:
            past.crop(-queries)
        calls = [event for event in trace.events() if FUSED_ATTENTION.fullmatch(event.name)]
        assert len(calls) == config.num_hidden_layers, f"{len(calls)} calls were fused"
        return sum(event.device_time_total for event in calls) / 1e6

    step()
    return step


def our_seconds(config: Any, batch: int, queries: int, keys: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        run = attnbench.run(model=folder, impl="sdpa", batch=batch, N=queries, kv_len=keys)
    return run.totals[0]["seconds"] or float("nan")


def main() -> bool:
    agreed = []
    for name, *workload in WORKLOADS:
        ours, step = our_seconds(*workload), profiled_step(*workload)
        theirs = median(step() for _ in range(STEPS))
        del step
        torch.cuda.empty_cache()
        agreed.append(abs(ours / theirs - 1) <= LIMIT)
        times = f"{ours * 1e3:7.2f} ms, profiled {theirs * 1e3:7.2f} ms: {ours / theirs - 1:+.1%}"
        print(f"{name:16} {'{}q{}s{}'.format(*workload[1:]):14}{times}", flush=True)
    return all(agreed)


if __name__ == "__main__":
    sys.exit(not main())
