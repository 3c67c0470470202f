"""Exact attention on dense, packed and paged batches. Only these names are public."""

from attnkernels.flash import flash_attention, flash_attention_varlen
from attnkernels.mask import Mask, make_mask
from attnkernels.merge import merge_attention
from attnkernels.naive import naive_attention
from attnkernels.portable.v1 import flash_attention_v1
from attnkernels.sdpa import scaled_dot_product_attention

__all__ = [
    "Mask",
    "flash_attention",
    "flash_attention_v1",
    "flash_attention_varlen",
    "make_mask",
    "merge_attention",
    "naive_attention",
    "scaled_dot_product_attention",
]
