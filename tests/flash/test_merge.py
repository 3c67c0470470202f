import pytest
import torch

from attnkernels import flash_attention, merge_attention, naive_attention
from flash.exactness import (
    NAMES,
    assert_within_tolerance,
    differentiate,
    exact_lse,
    random_inputs,
)


@pytest.mark.parametrize("split", [0, 1, 70, 150])
def test_any_split_of_the_keys_merges_to_the_whole_with_its_gradients(split):
    def in_two_parts(q, k, v):
        parts = (slice(split), slice(split, None))
        first, second = (flash_attention(q, k[:, :, p], v[:, :, p], return_lse=True) for p in parts)
        out, lse = merge_attention(*first, *second)
        torch.testing.assert_close(lse, exact_lse(q, k).float())
        return out

    inputs = random_inputs(40, 150, 32)
    merged, naive = (differentiate(each, *inputs) for each in (in_two_parts, naive_attention))
    exact = differentiate(naive_attention, *(tensor.double() for tensor in inputs))
    for compared in zip(NAMES[:4], merged, naive, exact, strict=True):
        assert_within_tolerance(*compared)


def test_rows_that_see_no_key_in_either_part_stay_zero():
    out, lse = torch.zeros(1, 1, 2, 4), torch.full((1, 1, 2), -torch.inf, requires_grad=True)
    merged, merged_lse = merge_attention(out, lse, out, lse)
    assert not merged.any() and merged_lse.isneginf().all()
    assert not torch.autograd.grad(merged.sum(), lse)[0].any()


def test_a_mismatched_part_is_named():
    out, lse = torch.zeros(1, 1, 2, 4), torch.zeros(1, 1, 2)
    with pytest.raises(ValueError, match=r"lse2 is \(1, 1, 2, 1\)"):
        merge_attention(out, lse, out, lse[..., None])
