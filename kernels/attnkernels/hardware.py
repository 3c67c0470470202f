"""What the kernels need to know of the device."""

from dataclasses import dataclass
from functools import cache

import torch

from attnkernels.compat import INTERPRETED


@dataclass(frozen=True)
class Hardware:
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    shared_bytes: int  # the most that one block may use

    @property
    def is_hopper(self) -> bool:
        return self.capability[0] == 9

    @property
    def has_tma(self) -> bool:
        return self.capability[0] >= 9

    @property
    def has_tensor_memory(self) -> bool:
        return self.capability[0] in (10, 11)

    @property
    def overlaps_launches(self) -> bool:
        return self.capability[0] >= 9

    @property
    def has_fp8(self) -> bool:
        return self.capability >= (8, 9) or self is INTERPRETER

    @property
    def runs_ptx(self) -> bool:
        return self is not INTERPRETER


# The interpreter has no limits. These make it take the branches of a small GPU.
INTERPRETER = Hardware("interpreter", (8, 0), multiprocessors=8, shared_bytes=99 * 1024)


@cache
def hardware_of(device: torch.device) -> Hardware:
    if INTERPRETED:
        return INTERPRETER
    if device.type != "cuda":
        raise ValueError(
            f"a tensor is on {device}, but the kernels need a CUDA device. To run them on CPU "
            "tensors, set TRITON_INTERPRET=1 before triton is imported."
        )
    found = torch.cuda.get_device_properties(device)
    if found.major < 8:
        raise NotImplementedError(f"q is on {found.name}; the kernels need Ampere or later")
    return Hardware(
        found.name,
        (found.major, found.minor),
        found.multi_processor_count,
        found.shared_memory_per_block_optin,  # type: ignore[attr-defined]
    )
