"""Chooses the kernels for a call, once for each combination of shapes, strides and options."""

from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from attnkernels.hardware import Hardware, hardware_of
from attnkernels.hopper import backward_plan as hopper_backward
from attnkernels.hopper import forward_plan as hopper_forward
from attnkernels.operands import TMA_ALIGNMENT, suits_tma
from attnkernels.portable import backward as portable_backward
from attnkernels.portable import decode
from attnkernels.portable import forward as portable_forward
from attnkernels.problem import Problem, Saved, check_limits, describe
from attnkernels.tiles import Knobs, Tiles, forward_tiles
from attnkernels.tuned import tuned_knobs

MOST_PLANS = 4096  # decoding makes a new one for each length

Plan = Callable[..., None]
_plans: dict[Hashable, Plan] = {}


class Options(NamedTuple):
    causal: bool
    scale: float | None
    window: int | None
    path: str | None
    block_m: int | None
    block_n: int | None
    num_warps: int | None
    num_stages: int | None

    @property
    def knobs(self) -> Knobs:
        return Knobs(self.block_m, self.block_n, self.num_warps, self.num_stages)


def check(q: Tensor, k: Tensor, v: Tensor, options: Options) -> Problem:
    problem = describe(q, k, v, causal=options.causal, scale=options.scale, window=options.window)
    check_limits(problem)
    if options.path not in (None, "hopper", "portable"):
        raise ValueError(f'path must be "hopper", "portable" or None, not {options.path!r}')
    options.knobs.check()
    return problem


def forward(q: Tensor, k: Tensor, v: Tensor, lse: Tensor | None, options: Options) -> Tensor:
    out = torch.empty_like(q)
    key = (options, lse is None, _signature(q), _signature(k), _signature(v))
    try:
        plan = _plans[key]
    except (KeyError, TypeError):  # an unhashable option is left for `check` to name
        plan = _remember(key, _plan_forward(q, k, v, out, options))
    _run_on(q.get_device(), plan, q, k, v, out, lse)
    return out


def backward(saved: Saved, options: Options) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v, out, d_out, lse, d_lse = saved
    d_q, d_k, d_v = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
    repeatable = torch.are_deterministic_algorithms_enabled()
    # Autograd often hands over a broadcast view, as from `out.sum()`.
    if not (d_out.is_contiguous() or suits_tma(d_out)):
        d_out = d_out.contiguous()
    saved = Saved(
        q, k, v, out, d_out, lse.contiguous(), None if d_lse is None else d_lse.contiguous()
    )
    key = (options, repeatable, *[tensor is not None and _signature(tensor) for tensor in saved])
    plan = _plans.get(key) or _remember(key, _plan_backward(saved, options, repeatable))
    _run_on(d_q.get_device(), plan, saved, d_q, d_k, d_v)
    return d_q, d_k, d_v


def _plan_forward(q: Tensor, k: Tensor, v: Tensor, out: Tensor, options: Options) -> Plan:
    problem = check(q, k, v, options)
    hardware = hardware_of(q.device)
    if not (q.numel() and k.numel()):
        return _see_no_keys
    tiles, tuned = _tiles("hopper", problem, hardware, options.knobs)
    obstacle = _obstacle_to_hopper(problem, hardware, q, k, v)
    if not obstacle and not hopper_forward.covers(tiles):
        obstacle = "4 or 8 for num_warps, and a block_m of at least 16 a warp"
    if options.path == "hopper" and obstacle:
        raise NotImplementedError(f'path="hopper" needs {obstacle}')
    if options.path != "hopper" and problem.q_len <= decode.MOST_QUERIES:
        tiles = forward_tiles("decode", problem, hardware, options.knobs)
        return decode.plan_decode(problem, hardware, tiles, k, v)
    if options.path != "portable" and not obstacle:
        return hopper_forward.plan_forward(problem, hardware, tiles).reporting(tuned=tuned)
    tiles, tuned = _tiles("portable", problem, hardware, options.knobs)
    return portable_forward.plan_forward(problem, hardware, tiles, q, k, v, out).reporting(
        tuned=tuned
    )


def _plan_backward(saved: Saved, options: Options, repeatable: bool) -> Plan:
    problem = check(saved.q, saved.k, saved.v, options)
    hardware = hardware_of(problem.device)
    if not (saved.q.numel() and saved.k.numel()):
        return _have_no_gradients
    obstacle = _obstacle_to_hopper(problem, hardware, saved.q, saved.k, saved.v, saved.d_out)
    if options.path != "portable" and not obstacle and hopper_backward.covers(problem):
        return hopper_backward.plan_backward(problem, hardware, repeatable)
    return portable_backward.plan_backward(problem, hardware)


def _tiles(
    path: Literal["hopper", "portable"], problem: Problem, hardware: Hardware, knobs: Knobs
) -> tuple[Tiles, tuple[tuple[str, int], ...]]:
    """Also the knobs from the table. They were tuned together, so the caller's replace them all."""
    tuned = Knobs() if any(knobs) else tuned_knobs(path, problem, hardware)
    tiles = forward_tiles(path, problem, hardware, knobs if any(knobs) else tuned)
    return tiles, tuple((name, size) for name, size in tuned._asdict().items() if size)


def _obstacle_to_hopper(problem: Problem, hardware: Hardware, *tensors: Tensor) -> str | None:
    if not hardware.is_hopper:
        return f"a Hopper GPU, not {hardware.name}"
    if problem.dtype == torch.float32:
        return "float16 or bfloat16"
    if not suits_tma(*tensors):
        return "contiguous rows of q, k and v, aligned to 16 bytes"
    return None


def _see_no_keys(q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor | None) -> None:
    out.zero_()
    if lse is not None:
        lse.fill_(-torch.inf)


def _have_no_gradients(saved: Saved, *gradients: Tensor) -> None:
    for gradient in gradients:
        gradient.zero_()


def _signature(tensor: Tensor) -> tuple[Any, ...]:
    misalignment = tensor.data_ptr() % TMA_ALIGNMENT
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device(), misalignment


def _remember(key: Hashable, plan: Plan) -> Plan:
    if len(_plans) >= MOST_PLANS:
        _plans.clear()
    _plans[key] = plan
    return plan


def _run_on(device: int, plan: Plan, *arguments: Any) -> None:
    """Triton launches on the current device."""
    if device < 0 or device == torch._C._cuda_getDevice():
        plan(*arguments)
    else:
        with torch.cuda.device(device):
            plan(*arguments)
