"""The built-in masks and the drawn bias, and the forms in which kernels get them."""

import pytest
import torch

from attnbench.operators import DEFAULT_OPERATOR
from attnbench.operators.softmax.inputs import Inputs
from attnbench.operators.softmax.peers.stretches import find_stretches, listed
from attnbench.operators.softmax.reference import Block
from attnbench.operators.softmax.visibility import index_grid

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def mask_of(mask, seed=0, **axes):
    point = {"mask": mask, "seq_len": 1100, "head_dim": 1, "heads": 2, "batch": 3, **axes}
    case = DEFAULT_OPERATOR.make_case(point, "cpu", "any", {})
    inputs = Inputs(case, seed, lambda name: lambda batch, head, row, key: (row - key) % 2 == 0)
    seen = Block(inputs, index_grid(case, case.runs[0]), case.kv_len - case.seq_len).visible()
    return case, inputs.extras["mask_mod"], seen.expand(3, 1, case.seq_len, case.kv_len)[:, 0]


def test_the_drawn_masks_are_what_their_names_say_in_every_run():
    documents = mask_of("documents:7")[2][0]
    assert len(documents.unique(dim=0)) == 7 and documents.equal(documents.T)
    assert documents.equal(mask_of("documents:7", seed=1)[2][0])
    blocks = mask_of("blocks:3", causal=True)[2][0, ::128, ::128]
    assert blocks.sum(1).tolist() == [1, 2] + [3] * 7 and blocks.diagonal().all()
    assert mask_of("padding:100")[2][:, 0].sum(1).tolist() == [100, 600, 1100]


@pytest.mark.parametrize(
    ("mask", "axes"),
    [
        ("documents:7", {"causal": True}),
        ("prefix-lm:300", {}),
        ("chunked:200", {"kv_len": 900, "window": 50}),  # the first queries see nothing
        ("blocks:3", {}),
        ("padding:100", {}),
    ],
)
def test_blocks_and_stretches_give_the_mask_back(mask, axes):
    case, mask_mod, seen = mask_of(mask, **axes)
    firsts, stops, *kinds = (each[:, 0] for each in find_stretches(case, mask_mod, 64))

    def spread(blocks):
        counts, numbers = listed(blocks)
        is_listed = torch.arange(blocks.shape[2]) < counts[..., None]
        again = torch.zeros_like(blocks).scatter(2, numbers.long(), is_listed)
        return again[:, torch.arange(case.seq_len) // 128][..., torch.arange(case.kv_len) // 64]

    key, (partly, wholly) = torch.arange(case.kv_len), map(spread, kinds)
    assert (seen == wholly | partly & (key >= firsts[..., None]) & (key < stops[..., None])).all()


def test_a_mask_with_other_gaps_is_refused():
    with pytest.raises(NotImplementedError, match="one stretch"):
        find_stretches(*mask_of("mine:dilated")[:2], 128)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("impl", "axes"),
    [
        ("sdpa", "requests: 2q20_q3s30, mask: 'padding:9', score: bias, pass: both"),
        ("flash", "N: 9, kv_len: 14, mask: 'documents:3', score: alibi, causal: true"),
        ("flash", "N: 9, batch: 2, mask: 'padding:4', score: bias"),
    ],
)
def test_they_reach_the_kernel(measure, device, impl, axes):
    for measured in measure(impl, f"heads: 2, d: 16, {axes}", device):
        assert (measured.status, measured.reason) == ("ok", None)
