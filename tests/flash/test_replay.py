"""Calls on new values at the old addresses, which repeat an earlier call's launches."""

import pytest
import torch

from attnkernels import flash_attention, flash_attention_varlen, make_mask
from attnkernels.replay import Recording
from flash.batches import drawn_mask, random_batch
from flash.exactness import DEVICE, differentiate, random_inputs

pytestmark = pytest.mark.gpu
STEPS = 6


def call_of(kind):
    """Its inputs, and its options."""
    if kind in ("packed", "paged", "slopes by request"):
        page_size = 16 if kind == "paged" else None
        inputs, options = random_batch([200, 1], [300, 900], 64, kv_heads=1, page_size=page_size)
        if kind == "slopes by request":
            options["alibi"] = torch.rand(2, 2, device=DEVICE)
        return (*inputs[:3], None if page_size else inputs[3]), options
    queries, dim = 1 if kind == "decoding" else 300, 512 if kind == "wide" else 64
    inputs = random_inputs(queries, 2001, dim, heads=4, kv_heads=1)
    if kind == "fp32":
        return random_inputs(300, 500, 128, dtype=torch.float32), {}
    if kind == "mask":
        return inputs, {"mask": make_mask(drawn_mask(1, 1, 300, 2001), 1, 1, 300, 2001)}
    if kind == "unaligned bias":
        return inputs, {"bias": torch.randn(300, 2001, device=DEVICE).half()}
    return inputs, {}


@pytest.mark.parametrize(
    ("kind", "is_replayed"),
    [
        *((kind, True) for kind in ("dense", "decoding", "wide", "mask", "packed", "paged")),
        ("fp32", True),
        ("slopes by request", False),  # torch computes what the kernels get
        ("unaligned bias", None),  # likewise, but only on Hopper
    ],
)
def test_each_step_gives_what_it_would_alone(kind, is_replayed, monkeypatch):
    inputs, options = call_of(kind)
    attention = flash_attention_varlen if "cu_seqlens_q" in options else flash_attention
    changing = [*inputs[:3], *(options[name] for name in options.keys() & {"alibi", "bias"})]

    def steps():
        for _ in range(STEPS):
            for tensor in changing:
                tensor.mul_(-0.5)
            yield [
                x.cpu() for x in differentiate(attention, *inputs, **options, deterministic=True)
            ]
        for tensor, first in zip(changing, originals, strict=True):
            tensor.copy_(first)

    originals, replay, replays = [x.clone() for x in changing], Recording.replay, []
    monkeypatch.setattr(Recording, "replay", lambda _: False)
    expected = [*steps()]
    monkeypatch.setattr(Recording, "replay", lambda it: replays.append(replay(it)) or replays[-1])
    torch.testing.assert_close([*steps()], expected, rtol=0, atol=0)
    assert is_replayed in (None, any(replays))
