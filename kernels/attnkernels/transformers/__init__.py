"""Importing this registers `attn_implementation="attnkernels"` with transformers."""

from transformers import AttentionInterface, AttentionMaskInterface

from attnkernels.transformers.attention import attend
from attnkernels.transformers.masks import mask_for_a_step

AttentionInterface.register("attnkernels", attend)
AttentionMaskInterface.register("attnkernels", mask_for_a_step)
