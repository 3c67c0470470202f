"""Times `attnbench.run` of one kernel beside SDPA, again and again in one process.

python tools/loop_time.py [N] [d]
"""

import sys
import time

import torch

import attnbench

CALLS = 6


def candidate(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def main(seq_len: str = "256", head_dim: str = "32") -> None:
    for number in range(1, CALLS + 1):
        started = time.perf_counter()
        results = attnbench.run(impl=[candidate, "sdpa"], N=seq_len, d=head_dim, causal=True)
        print(f"call {number}: {time.perf_counter() - started:.2f} s, {results.scores}")


if __name__ == "__main__":
    main(*sys.argv[1:])
