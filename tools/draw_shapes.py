"""Writes the sweep that looks for shapes on which `flash` falls behind its peers.

python tools/draw_shapes.py > configs/extra/cliffs.yaml
"""

import argparse
import math
import random
from collections.abc import Iterator
from itertools import islice
from typing import Any

Point = dict[str, Any]

MOST_FLOPS, MOST_BYTES = 4e11, 6e8  # so that the whole sweep takes minutes
HEADER = """\
# Random shapes, from tools/draw_shapes.py with seed {seed}. Each is run by every peer that can.
matrix:
  impl: [flash, sdpa-cudnn, fa3, fa4]
  include:"""
FOOTER = "gate:\n  enabled: false"


def log_uniform(dice: random.Random, low: int, high: int) -> int:
    return round(math.exp(dice.uniform(math.log(low), math.log(high))))


def draw_lengths(dice: random.Random, kind: str) -> tuple[int, int]:
    keys = log_uniform(dice, 128, 16384 if kind == "prefill" else 65536)
    if kind == "prefill":
        return keys, keys
    return (dice.randint(1, 4) if kind == "decode" else log_uniform(dice, 5, min(keys, 2048))), keys


def draw(dice: random.Random) -> Point | None:
    """None if the case would be too large."""
    kv_heads, group = dice.choice([1, 2, 4, 8, 12, 16]), dice.choice([1, 1, 1, 2, 4, 4, 7, 8])
    head_dim = dice.choice([64, 64, 80, 96, 128, 128, 128, 128, 192, 256])
    point: Point = {"heads": kv_heads * group, "kv_heads": kv_heads, "head_dim": head_dim}
    kind = dice.choice(["prefill", "prefill", "chunk", "decode"])
    layout = dice.choices(["dense", "packed", "paged"], [8, 1, 1])[0]
    if layout == "dense":
        lengths = [draw_lengths(dice, kind)] * log_uniform(dice, 1, 64)
        point |= {"batch": len(lengths), "seq_len": lengths[0][0], "kv_len": lengths[0][1]}
    else:
        lengths = [draw_lengths(dice, kind) for _ in range(dice.randint(2, 6))]
        point["requests"] = "_".join(f"q{queries}s{keys}" for queries, keys in lengths)
    if layout == "paged":
        point["page_size"] = dice.choice([16, 128])
    point["causal"] = layout != "dense" or dice.random() < 0.6
    if point["causal"] and dice.random() < 0.15:
        point["window"] = log_uniform(dice, 64, 4096)
    if kind == "prefill" and layout != "paged" and dice.random() < 0.2:
        point["pass"] = "backward"
    flops = sum(4 * queries * keys for queries, keys in lengths) * point["heads"] * head_dim
    size = sum(4 * (queries * group + keys) for queries, keys in lengths) * kv_heads * head_dim
    return point if flops <= MOST_FLOPS and size <= MOST_BYTES and point["heads"] <= 96 else None


def points(seed: int) -> Iterator[Point]:
    dice = random.Random(seed)
    while True:
        if point := draw(dice):
            yield point


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    arguments = parser.parse_args()
    print(HEADER.format(seed=arguments.seed))
    for point in islice(points(arguments.seed), arguments.count):
        print(f"    - {{{', '.join(f'{name}: {value}'.lower() for name, value in point.items())}}}")
    print(FOOTER)


if __name__ == "__main__":
    main()
