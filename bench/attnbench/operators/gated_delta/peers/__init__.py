"""The built-in values of `impl`. They import torch only within their `prepare` functions."""

from collections.abc import Mapping

from attnbench.core.implementation import REFERENCE, Implementation
from attnbench.operators.gated_delta.peers import fla, flash_qla, flashinfer

BUILT_IN: Mapping[str, Implementation] = {
    "naive": Implementation(call="attnbench.operators.gated_delta.reference:gated_delta_rule"),
    "reference": REFERENCE,
    "fla": fla.ENTRY,
    "flashinfer": flashinfer.ENTRY,
    "flash-qla": flash_qla.ENTRY,
}
