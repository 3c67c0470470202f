"""Checks a call's arguments, and describes the work that it asks for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
FP8 = torch.float8_e4m3fn
LARGEST_HEAD_DIM = 512
LATENT_DIMS = (576, 512)  # of K and V in DeepSeek's MLA
FEW_KEYS = 64
LOG2_E = math.log2(math.e)

Window = int | tuple[int, int] | None


@dataclass(frozen=True, kw_only=True)
class Problem:
    batch: int
    heads: int
    kv_heads: int
    q_len: int  # in a packed batch, the longest that the caller expects
    kv_len: int
    head_dim: int
    value_dim: int
    dtype: torch.dtype
    kv_dtype: torch.dtype
    device: torch.device
    causal: bool
    scale: float
    window: int | None  # the keys that a query sees up to its own
    ahead: int | None = None  # and those after it, in a two-sided window
    softcap: float | None = None
    dropout: float | None = None
    masked: bool = False
    masks_heads: bool = False  # each in its own way
    biased: bool = False
    biases_pairs: bool = False  # whether it differs both from query to query and from key to key
    tiles_bias: int = 0  # the bytes of each of its numbers, if on Hopper TMA is to bring them
    learns_bias: bool = False
    sloped: bool = False  # by ALiBi
    batch_invariant: bool = False
    packed: bool = False
    tokens: int = 0  # about how many queries a packed batch has in all
    page_size: int | None = None
    latent: bool = False  # V is the first columns of K

    @property
    def group(self) -> int:
        """How many query heads share a key/value head."""
        return self.heads // self.kv_heads

    @property
    def keys_a_row(self) -> int:
        """The most keys that a query sees."""
        return min(self.kv_len, (self.window or self.kv_len) + (self.ahead or 0))

    @property
    def padded_dim(self) -> int:
        """Tiles are powers of two, and tensor cores need 16."""
        return max(power_of_two(max(self.head_dim, self.value_dim)), 16)

    @property
    def is_mla(self) -> bool:
        return (self.head_dim, self.value_dim) == LATENT_DIMS

    @property
    def row_bytes(self) -> int:
        return self.padded_dim * self.kv_dtype.itemsize

    @property
    def needs_exact_statistics(self) -> bool:
        """Whether the rounding of the saved O and lse would show in the gradients.

        It does in fp32, and in a row of few keys, where dP and delta nearly cancel.
        """
        return self.dtype == torch.float32 or self.keys_a_row <= FEW_KEYS

    @property
    def has_terms(self) -> bool:
        """Those of `common/pairs.py`, which differ from head to head."""
        return self.biased or self.sloped or bool(self.dropout)

    @property
    def scales_first(self) -> bool:
        """Whether the scale is too small, or of the wrong sign, to wait for the exponential."""
        return not self.scale_log2 > (1e-6 if self.biased or self.sloped else 1e-30)

    @property
    def scale_log2(self) -> float:
        """The kernels work in base 2, whose exponential is one instruction."""
        return self.scale * LOG2_E

    @property
    def cap_log2(self) -> float | None:
        return self.softcap and self.softcap * LOG2_E


class Extras(NamedTuple):
    """A call's tensors besides q, k and v. The forward kernels take the first nine."""

    sinks: Tensor | None = None
    q_scale: Tensor | None = None
    k_scale: Tensor | None = None
    v_scale: Tensor | None = None
    bias: Tensor | None = None
    alibi: Tensor | None = None
    seed: Tensor | None = None  # of dropout
    mask_bits: Tensor | None = None
    mask_by_query: Tensor | None = None
    mask_by_key: Tensor | None = None
    cu_seqlens_q: Tensor | None = None
    cu_seqlens_k: Tensor | None = None
    page_table: Tensor | None = None
    kv_lens: Tensor | None = None


NO_EXTRAS = Extras()


class Saved(NamedTuple):
    """What the backward pass starts from."""

    q: Tensor
    k: Tensor
    v: Tensor
    out: Tensor
    d_out: Tensor
    lse: Tensor
    d_lse: Tensor | None


class Gradients(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    sinks_by_row: Tensor | None  # shaped like lse
    bias: Tensor | None  # zeros in fp32, to add to


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def rounded_up(length: int) -> int:
    """To eight steps between powers of two."""
    step = 1 << max(length.bit_length() - 4, 0)
    return (length + step - 1) & -step


def cdiv(count: int, size: int) -> int:
    """Triton's own takes microseconds."""
    return -(-count // size)


def sides_of(window: Any, causal: bool) -> tuple[int | None, int | None]:
    """A caller's window, as a problem's `window` and `ahead`."""
    if window is None:
        return None, None
    sides = (window - 1,) * 2 if _is_integer(window) else window
    is_pair = isinstance(sides, tuple | list) and len(sides) == 2
    if not (is_pair and all(_is_integer(side) and side >= 0 for side in sides)):
        raise ValueError(
            f"window must be a positive integer, or two integers from 0 up, not {window!r}"
        )
    return sides[0] + 1, None if causal else sides[1]


def describe(q: Tensor, k: Tensor, v: Tensor, **band: Any) -> Problem:
    """`band` is `causal`, `scale`, `window` and perhaps `ahead`."""
    _check_tensors(q, k, v, *[("batch", "heads", "seq", "head_dim")] * 2)
    batch, heads, q_len, _ = q.shape
    if k.shape[0] != batch:
        raise ValueError(f"k is {tuple(k.shape)}, but must have q's batch ({batch})")
    sizes: dict[str, Any] = {"batch": batch, "heads": heads, "q_len": q_len, "kv_len": k.shape[2]}
    return _describe(q, k, v, kv_heads=k.shape[1], **sizes, **band)


def describe_packed(
    q: Tensor, k: Tensor, v: Tensor, extras: Extras, longest: tuple[Any, Any], **band: Any
) -> Problem:
    paged = extras.page_table is not None
    if paged != (extras.kv_lens is not None):
        raise ValueError("page_table and kv_lens must be given together")
    if paged == (extras.cu_seqlens_k is not None):
        raise ValueError("give either cu_seqlens_k, or page_table and kv_lens")
    leading = ("pages", "page_size") if paged else ("keys",)
    _check_tensors(q, k, v, ("tokens", "heads", "head_dim"), (*leading, "kv_heads", "head_dim"))
    batch = _count_requests(q, extras)
    if paged and k.shape[1] != power_of_two(int(k.shape[1])):
        raise ValueError(f"k has a page_size of {k.shape[1]}, which is not a power of two")
    for name, length in zip(("max_seqlen_q", "max_seqlen_k"), longest, strict=True):
        if not _is_integer(length):
            raise TypeError(f"{name} must be an int, not {type(length).__name__}")
        if length < 0:
            raise ValueError(f"{name} must not be negative, as {length} is")
    sizes: dict[str, Any] = {
        "batch": batch,
        "heads": q.shape[1],
        "q_len": longest[0],
        "kv_len": longest[1],
    }
    problem = _describe(q, k, v, kv_heads=k.shape[-2], **sizes, **band)
    return replace(problem, packed=True, page_size=k.shape[1] if paged else None)


def check_limits(problem: Problem) -> None:
    """Those of the Triton kernels. Naive attention has none."""
    if problem.dtype not in (*DTYPES, FP8):
        raise TypeError(f"q must be float16, bfloat16, float32 or {FP8}, not {problem.dtype}")
    if problem.dtype == torch.float32 and problem.kv_dtype == FP8:
        raise TypeError(f"q must be float16 or bfloat16 if k is {FP8}, not float32")
    if problem.is_mla:
        return
    for name, dim in (("q", problem.head_dim), ("v", problem.value_dim)):
        if not 0 < dim <= LARGEST_HEAD_DIM:
            raise ValueError(
                f"{name} has a head_dim of {dim}; it must be 1 to {LARGEST_HEAD_DIM}, "
                f"or {LATENT_DIMS[0]} for q with {LATENT_DIMS[1]} for v"
            )


def check_features(problem: Problem, softcap: float | None, extras: Extras) -> None:
    if softcap is not None and not _is_number(softcap):
        raise TypeError(f"softcap must be a number, not {softcap!r}")
    if softcap is not None and not 0 < softcap < math.inf:
        raise ValueError(f"softcap must be finite and above 0, not {softcap}")
    if extras.sinks is not None:
        _check_extra("sinks", extras.sinks, DTYPES, problem.device)
        if extras.sinks.shape != (problem.heads,):
            raise ValueError(f"sinks is {tuple(extras.sinks.shape)}, not ({problem.heads},)")
    dtypes = problem.dtype, problem.kv_dtype, problem.kv_dtype
    for name, dtype in zip("qkv", dtypes, strict=True):
        if (factor := getattr(extras, f"{name}_scale")) is None:
            continue
        _check_extra(f"{name}_scale", factor, (torch.float32,), problem.device)
        if factor.numel() != 1:
            raise ValueError(f"{name}_scale must be one number, not {tuple(factor.shape)}")
        if dtype != FP8:
            raise ValueError(f"{name}_scale is for FP8, but {name} is {dtype}")


def check_broadcast(name: str, shape: Sequence[int], whole: Sequence[int]) -> None:
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    if len(shape) > len(whole) or any(size != 1 and size != full for size, full in pairs):
        raise ValueError(f"{name} is {tuple(shape)}, which does not broadcast to {tuple(whole)}")


def check_pairs(problem: Problem, dropout: Any, extras: Extras) -> None:
    if dropout is not None and not (_is_number(dropout) and 0 <= dropout <= 1):
        raise ValueError(f"dropout must be a number from 0 to 1, not {dropout!r}")
    if extras.bias is not None:
        _check_extra("bias", extras.bias, DTYPES, problem.device)
        pairs = problem.batch, problem.heads, problem.q_len, problem.kv_len
        check_broadcast("bias", extras.bias.shape, pairs)
    if extras.alibi is not None:
        _check_extra("alibi", extras.alibi, DTYPES, problem.device)
        check_broadcast("alibi", extras.alibi.shape, (problem.batch, problem.heads))
    if extras.mask_bits is not None:
        _check_extra("mask", extras.mask_bits, (torch.int32,), problem.device)


def _describe(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, **sizes: Any
) -> Problem:
    heads, kv_heads, head_dim = sizes["heads"], sizes["kv_heads"], q.shape[-1]
    if head_dim == 0:
        raise ValueError("q must have a head_dim of at least 1")
    if kv_heads == 0 or heads % kv_heads:
        raise ValueError(f"k has {kv_heads} heads, which does not divide q's {heads}")
    if not isinstance(causal, bool):
        raise TypeError(f"causal must be True or False, not {causal!r}")
    if scale is not None and not _is_number(scale):
        raise TypeError(f"scale must be a number, not {scale!r}")
    if scale is not None and not -math.inf < scale < math.inf:
        raise ValueError(f"scale must be finite, not {scale}")
    return Problem(
        **sizes,
        head_dim=head_dim,
        value_dim=v.shape[-1],
        dtype=q.dtype,
        kv_dtype=k.dtype,
        device=q.device,
        causal=causal,
        scale=head_dim**-0.5 if scale is None else float(scale),
    )


def _check_tensors(
    q: Tensor, k: Tensor, v: Tensor, q_axes: tuple[str, ...], kv_axes: tuple[str, ...]
) -> None:
    for name, tensor, axes in (("q", q, q_axes), ("k", k, kv_axes), ("v", v, kv_axes)):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.dim() != len(axes):
            raise ValueError(f"{name} must be ({', '.join(axes)}), not {tuple(tensor.shape)}")
        if not tensor.is_floating_point():
            raise TypeError(f"{name} must have a floating-point dtype, not {tensor.dtype}")
        if tensor.device != q.device:
            raise ValueError(f"{name} is on {tensor.device}, but q is on {q.device}")
    if k.dtype not in (q.dtype, FP8):
        raise TypeError(f"k is {k.dtype}, but q is {q.dtype}")
    if v.dtype != k.dtype:
        raise TypeError(f"v is {v.dtype}, but k is {k.dtype}")
    if k.shape[-1] != q.shape[-1]:
        raise ValueError(f"k is {tuple(k.shape)}, but must have q's head_dim ({q.shape[-1]})")
    if v.shape[:-1] != k.shape[:-1]:
        raise ValueError(f"v is {tuple(v.shape)}, but k is {tuple(k.shape)}")


def _count_requests(q: Tensor, extras: Extras) -> int:
    counts = {}
    for name in ("cu_seqlens_q", "cu_seqlens_k", "page_table", "kv_lens"):
        if (tensor := getattr(extras, name)) is None:
            continue
        _check_extra(name, tensor, (torch.int32,), q.device)
        if tensor.dim() != (rank := 2 if name == "page_table" else 1):
            raise ValueError(f"{name} must be {rank}-dimensional, not {tuple(tensor.shape)}")
        counts[name] = tensor.shape[0] - (1 if name.startswith("cu_") else 0)
    batch: int = counts["cu_seqlens_q"]
    if batch < 0:
        raise ValueError("cu_seqlens_q is empty, but must hold one more number than the requests")
    for name, count in counts.items():
        if count != batch:
            raise ValueError(f"{name} is for {count} requests, but cu_seqlens_q for {batch}")
    return batch


def _check_extra(
    name: str, tensor: Any, dtypes: tuple[torch.dtype, ...], device: torch.device
) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but q is on {device}")


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | torch.SymInt) and not isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
