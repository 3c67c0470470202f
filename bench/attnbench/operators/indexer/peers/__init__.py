"""The built-in values of `impl`. They import torch only within their `prepare` functions."""

from collections.abc import Mapping

from attnbench.core.implementation import REFERENCE, Implementation
from attnbench.operators.indexer.peers import cudnn, deep_gemm

BUILT_IN: Mapping[str, Implementation] = {
    "naive": Implementation(call="attnbench.operators.indexer.reference:index"),
    "reference": REFERENCE,
    "deep-gemm": deep_gemm.ENTRY,
    "cudnn": cudnn.ENTRY,
}
