"""What a call returned, on its way from the worker that ran it to the judge."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Role = Literal["runner", "judge", "bare"]  # a bare worker only calls a kernel


class Posted(NamedTuple):
    """A tensor's bytes, where another process can read them."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    size: int
    # torch may leave these to whoever reads the bytes.
    is_negated: bool
    is_conjugate: bool


class Address(NamedTuple):
    process: int
    place: int  # a file descriptor, or with `cuda_handle` a pointer
    cuda_handle: bytes = b""


@dataclass(frozen=True)
class Answer:
    """The bytes stay in place until the worker's next call."""

    seed: int  # from which the judge draws the same inputs
    address: Address
    tensors: dict[str, Posted]
