"""The forms in which a kernel takes a tensor.

Kernels index every tensor by (batch, head, row, column). In a packed tensor a request's "batch" is
its first token, and in a paged cache it is the page.
"""

from collections.abc import Callable
from typing import Any, Literal

from torch import Tensor

TMA_ALIGNMENT = 16
WINDOW = 2**30  # rows: see `_in_windows`

# Takes a tensor, and what stands for it in the arguments: itself, or its address.
Operand = Callable[[Tensor, Any], Any]
Storage = Literal["dense", "packed", "paged"]
View = tuple[list[int], list[int]]  # a descriptor's shape and strides


def pointer(tensor: Tensor, base: Any) -> Any:
    return base


def strided(tensor: Tensor, base: Any) -> tuple[Any, ...]:
    return (base,) + tensor.stride()  # noqa: RUF005, as it is faster


def broadcast(tensor: Tensor, base: Any) -> tuple[Any, ...]:
    """An axis of size 1 gets a stride of 0."""
    steps = zip(tensor.stride(), tensor.shape, strict=True)
    return base, *[0 if size == 1 else stride for stride, size in steps]


def unexpanded(tensor: Tensor, axes: int = 4) -> Tensor:
    """Of these first axes, those that only repeat themselves get a size of 1."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride()[:axes])]


def _packed(tensor: Tensor, base: Any) -> tuple[Any, ...]:
    token, head, column = tensor.stride()
    return base, token, head, token, column


def _paged(tensor: Tensor, base: Any) -> tuple[Any, ...]:
    page, slot, head, column = tensor.stride()
    return base, page, head, slot, column


STRIDED: dict[Storage, Operand] = {"dense": strided, "packed": _packed, "paged": _paged}


def described(kind: type, storage: Storage, block: list[int], *layout: Any) -> Operand:
    """As a TMA descriptor of this kind: Triton's, or Gluon's with a layout."""
    view, fields = _VIEWS[storage], dict[str, Any]()

    def describe(tensor: Tensor, _: Any) -> Any:
        shape, strides = view(tensor)
        if not fields:
            fields.update(vars(kind(tensor, shape, strides, block, *layout)), base=None)
        descriptor: Any = object.__new__(kind)  # its checks take longer than a launch
        descriptor.__dict__ = {**fields, "base": tensor, "shape": shape, "strides": strides}
        return descriptor

    return describe


def _dense_view(tensor: Tensor) -> View:
    return list(tensor.shape), _tma_strides(tensor)


def _packed_view(tensor: Tensor) -> View:
    return _in_windows(tensor.shape[0], tensor)


def _paged_view(tensor: Tensor) -> View:
    """Slots are counted through the whole cache, and through any gaps between its pages."""
    return _in_windows((tensor.shape[0] - 1) * slots_a_page(tensor) + tensor.shape[1], tensor)


def _in_windows(tokens: int, tensor: Tensor) -> View:
    """TMA checks only a tensor's own bounds, so each request is made to end where a tensor does.

    Item i of the second axis is a window of WINDOW rows that ends just before token i. Rows beyond
    it read as zeros. Item WINDOW of the first axis steps back by a window, as addresses wrap round
    at 2^64: the descriptor cannot start there, because TMA faults if its start is not mapped.
    """
    *_, token, head, _ = _tma_strides(tensor)
    shape = [WINDOW + 1, tokens + 1, tensor.shape[-2], WINDOW, tensor.shape[-1]]
    return shape, [2**64 // WINDOW - token, token, head, token, 1]


_VIEWS = {"dense": _dense_view, "packed": _packed_view, "paged": _paged_view}


def slots_a_page(cache: Tensor) -> int:
    """How far apart the pages are, or 0 if that is no whole number of slots."""
    page, slot = cache.stride()[:2] if len(cache) > 1 else (cache.shape[1], 1)
    return 0 if slot == 0 or page % slot else page // slot


def suits_tma(*tensors: Tensor) -> bool:
    return all(
        tensor.stride(-1) == 1
        and tensor.data_ptr() % TMA_ALIGNMENT == 0
        and all(
            step > 0 and step * tensor.element_size() % TMA_ALIGNMENT == 0
            for step in (*_tma_strides(tensor)[:-1], tensor.shape[-1])
        )
        for tensor in tensors
    )


def for_tma(tensor: Tensor) -> Tensor:
    """Itself, or a copy in aligned rows."""
    tensor = unexpanded(tensor)
    if suits_tma(tensor):
        return tensor
    *rows, columns = tensor.shape
    return tensor.new_empty(*rows, columns + -columns % 8)[..., :columns].copy_(tensor)


def _tma_strides(tensor: Tensor) -> list[int]:
    strides = list(tensor.stride())
    # torch leaves the stride of a dimension of size one arbitrary; TMA checks it all the same.
    for axis, size in enumerate(tensor.shape):
        if size == 1:
            strides[axis] = TMA_ALIGNMENT
    return strides
