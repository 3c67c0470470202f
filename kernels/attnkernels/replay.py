"""Repeats an earlier call's launches, if this call's tensors lie just where that one's did.

In a loop of training or serving, torch's allocator soon hands out the same addresses at each step.
A plan must therefore change memory by launches alone. It may give a kernel a tensor that torch has
computed, but that call is then not repeated.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from attnkernels.compat import allocator_of, current_device, is_watched

MOST_CALLS = 1024  # a model has one for each layer and pass


class Recording:
    def __init__(self, device: int, tensors: Iterable[Tensor | None]) -> None:
        self.is_whole = True
        self._device = device
        self._known = {each.data_ptr(): each for each in tensors if each is not None}
        self._scratch: list[tuple[Callable[..., Tensor], tuple[Any, ...]]] = []
        self._addresses: list[int] = []
        self._launches: list[tuple[Callable[..., None], Sequence[Any]]] = []

    def add_scratch(self, tensor: Tensor, new: Callable[..., Tensor], *form: Any) -> None:
        self._known[tensor.data_ptr()] = tensor  # held to the end, as it is in a replay
        self._scratch.append((new, form))
        self._addresses.append(tensor.data_ptr())

    def add_launch(
        self, launch: Callable[..., None], arguments: Any, tensors: Iterable[Tensor | None]
    ) -> None:
        self._launches.append((launch, arguments))
        for each in tensors:
            if each is not None and each.data_ptr() not in self._known:
                self.is_whole &= each.untyped_storage().data_ptr() in self._known

    def finish(self) -> bool:
        """Lets go of the tensors, and says whether it can be replayed."""
        self._known.clear()
        if self.is_whole and self._launches:
            self._stream_on = triton.runtime.driver.active.get_current_stream
            self._stream = self._stream_on(self._device)
            return True
        return False

    def replay(self) -> bool:
        """Or else says that it cannot."""
        device = self._device
        if is_watched() or 0 <= device != current_device():
            return False
        scratch = [new(*form) for new, form in self._scratch]
        addresses = [*map(Tensor.data_ptr, scratch)]
        if addresses != self._addresses or self._stream_on(device) != self._stream:
            return False
        for launch, arguments in self._launches:
            launch(*arguments)
        return True


class _Thread(threading.local):
    recording: Recording | None = None


now = _Thread()
recordings: dict[Hashable, Recording] = {}
_keys_seen: set[int] = set()


def may_recur(k: Tensor) -> bool:
    """A cache that grows never does, and is spared the recording."""
    place = k.data_ptr() + k.numel()  # one number is quickest, and a wrong yes only costs time
    if place in _keys_seen:
        return True
    if len(_keys_seen) >= MOST_CALLS:
        _keys_seen.clear()
    _keys_seen.add(place)
    return False


def places_of(tensors: Iterable[Tensor | None]) -> tuple[Any, ...]:
    return tuple(
        [None if t is None else (t.data_ptr(), t.shape, t.stride(), t.dtype) for t in tensors]
    )


def record(
    call: Hashable, device: int, tensors: Iterable[Tensor | None], run: Callable[[], None]
) -> None:
    """`call` says all that the launches depend on, and `tensors` are all that they are given."""
    recording = now.recording = Recording(device, tensors)
    try:
        run()
    finally:
        now.recording = None
    if recording.finish():
        if len(recordings) >= MOST_CALLS:
            recordings.clear()
        recordings[call] = recording


def scratch_on(device: torch.device) -> Callable[[int, torch.dtype], Tensor]:
    """Gives flat tensors for one call, in half the time of `torch.empty`, on the current device."""
    new = allocator_of(device)

    def new_scratch(size: int, dtype: torch.dtype) -> Tensor:
        tensor = new((size,), (1,), dtype)
        if recording := now.recording:
            recording.add_scratch(tensor, new, (size,), (1,), dtype)
        return tensor

    return new_scratch
