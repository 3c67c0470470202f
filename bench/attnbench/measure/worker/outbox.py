"""Memory that the judge can read. Results are copied there as bytes, so no code of theirs runs."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

import torch
from torch import Tensor

from attnbench.core.case import Device
from attnbench.core.results import CaseFailed, Mismatch
from attnbench.core.ruler import Tensors
from attnbench.measure.answer import Address, Answer, Posted

LAZY_PEER_ACCESS = 1


class Outbox:
    """For one answer at a time."""

    def __init__(self, device: Device) -> None:
        self._device, self._size = device, 0
        self._memory: _HostMemory | _CardMemory | None = None

    def post(self, seed: int, results: Tensors) -> Answer:
        """On a GPU the copy follows the current stream, and is not waited for."""
        tensors, pointers, end = {}, [], 0
        with torch._C.DisableTorchFunction():
            for name, tensor in results.items():
                pointer, tensors[name] = _describe(name, tensor, self._device, end)
                pointers.append(pointer)
                end += tensors[name].size
        if self._memory is None or end > self._size:
            self._memory, self._size = None, max(end, 1)
            self._memory = _allocate(self._size, self._device)
        for pointer, posted in zip(pointers, tensors.values(), strict=True):
            if posted.size:
                _copy(self._memory.pointer + posted.offset, pointer, posted.size, self._device)
        return Answer(seed, self._memory.address, tensors)


def collect(answer: Answer, device: Device) -> Tensors:
    """In the judge: copies of the tensors, which the worker can no longer touch."""
    results = {}
    with _opened(answer.address) as pointer:
        for name, posted in answer.tensors.items():
            raw = torch.empty(posted.size, dtype=torch.uint8, device=device)
            if posted.size:
                _copy(raw.data_ptr(), pointer + posted.offset, posted.size, device)
            typed = torch.empty(0, dtype=getattr(torch, posted.dtype), device=device)
            typed.set_(raw.untyped_storage(), 0, posted.shape, posted.strides)
            typed = typed.conj_physical() if posted.is_conjugate else typed
            results[name] = -typed if posted.is_negated else typed
        if device == "cuda":
            torch.cuda.synchronize()
    return results


def _describe(name: str, tensor: Tensor, device: Device, offset: int) -> tuple[int, Posted]:
    """Through torch's base class, as a subclass may override anything."""
    base: Any = torch._C.TensorBase
    if (found := base.device.__get__(tensor).type) != device:
        mismatch = Mismatch(tensor=name, expected=device, got=found)
        raise CaseFailed("wrong", f"{name} has device {found}, not {device}", mismatch)
    pointer = 0
    with suppress(RuntimeError):
        pointer, shape, strides = base.data_ptr(tensor), base.size(tensor), base.stride(tensor)
    if not pointer and base.numel(tensor):
        why = f"{name} is a {type(tensor).__name__} with no values in memory when the call returns"
        raise CaseFailed("wrong", why, Mismatch(tensor=name))
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    size = (last + 1) * base.element_size(tensor) if all(shape) else 0
    dtype = str(base.dtype.__get__(tensor)).removeprefix("torch.")
    signs = base.is_neg(tensor), base.is_conj(tensor)
    return pointer, Posted(dtype, tuple(shape), tuple(strides), offset, size, *signs)


class _HostMemory:
    def __init__(self, size: int) -> None:
        file = os.memfd_create("attnbench-answer")
        weakref.finalize(self, os.close, file)
        os.ftruncate(file, size)
        self._map = mmap.mmap(file, size)
        self.pointer, self.address = _pointer_to(self._map), Address(os.getpid(), file)


class _Handle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


class _CardMemory:
    """From the driver, so that it counts in no peak and suits any of torch's allocators."""

    def __init__(self, size: int) -> None:
        pointer, handle = c_uint64(), _Handle()
        _cuda("cuMemAlloc_v2", byref(pointer), c_size_t(size))
        weakref.finalize(self, driver().cuMemFree_v2, pointer)
        _cuda("cuIpcGetMemHandle", byref(handle), pointer)
        self.pointer = pointer.value
        self.address = Address(os.getpid(), pointer.value, bytes(handle))


def _allocate(size: int, device: Device) -> _HostMemory | _CardMemory:
    if device == "cuda":
        with suppress(RuntimeError):  # the card is full, or its driver shares no memory
            return _CardMemory(size)
    return _HostMemory(size)


@contextmanager
def _opened(address: Address) -> Iterator[int]:
    if not address.cuda_handle:
        path = f"/proc/{address.process}/fd/{address.place}"
        with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:  # noqa: PTH123
            yield _pointer_to(memory)
    elif address.process == os.getpid():
        yield address.place
    else:
        pointer, handle = c_uint64(), _Handle.from_buffer_copy(address.cuda_handle)
        _cuda("cuIpcOpenMemHandle_v2", byref(pointer), handle, LAZY_PEER_ACCESS)
        try:
            yield pointer.value
        finally:
            _cuda("cuIpcCloseMemHandle", pointer)


def _pointer_to(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _copy(target: int, source: int, size: int, device: Device) -> None:
    if device == "cpu":
        _memcpy(c_void_p(target), c_void_p(source), c_size_t(size))
    else:
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        _cuda("cuMemcpyAsync", c_uint64(target), c_uint64(source), c_size_t(size), stream)


_memcpy = ctypes.PyDLL(None).memcpy  # it keeps the GIL, so no thread finishes the work meanwhile


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _cuda(function: str, *arguments: object) -> None:
    if status := getattr(driver(), function)(*arguments):
        raise RuntimeError(f"{function} failed with CUDA error {status}")
