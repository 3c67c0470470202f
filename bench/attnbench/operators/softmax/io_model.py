"""What an algorithm moves and computes, from a case's shape and tiles: see docs/traffic.md.

Two kinds of bytes are kept apart. Tiles *request* bytes, again and again, by their block sizes.
L2 serves most of those, and only the rest *cross HBM*.
"""

from collections.abc import Sequence
from functools import lru_cache

from attnbench.core.case import ELEMENT_BYTES
from attnbench.core.implementation import Algorithm
from attnbench.core.results import Cost, Tiling
from attnbench.operators.softmax.case import Case
from attnbench.operators.softmax.cost import tensor_sizes
from attnbench.operators.softmax.tiling import walk

FP32 = 4
# The card is an H100. Its 50 MB of L2 is two halves, and what all SMs read is kept in both.
L2_BYTES = 25 * 2**20
MULTIPROCESSORS = 132
GEMM_BLOCK = 128
WIDEST_HEAD = 256  # beyond it, `flash` makes several passes
# How far thread blocks on a fixed schedule drift apart, in waves a wave. Fitted: docs/evidence.md.
DRIFT = 0.015


@lru_cache(maxsize=4096)
def model_cost(
    case: Case, algorithm: Algorithm | None, tiles: Sequence[Tiling] = ()
) -> Cost | None:
    """None for an unknown algorithm, a feature that the model lacks, or unreported tiles."""
    if any(feature.needs_support and feature.name != "scale" for feature in case.active_features):
        return None
    if algorithm == "naive":
        forward, backward = _naive_forward(case), _naive_backward(case)
        return {"forward": forward, "backward": backward, "both": forward + backward}[case.pass_]
    if not (algorithm and tiles) or case.head_dim > WIDEST_HEAD:
        return None
    if algorithm == "flash-v1":
        return _v1_forward(case, tiles[0])
    q, _ = _tensor_bytes(case)
    statistics = 0 if case.pass_ == "forward" else 2 * q + 3 * _statistic_bytes(case)  # of O and dO
    return sum((_flash_launch(case, tiling) for tiling in tiles), _once(statistics))


def _naive_forward(case: Case) -> Cost:
    cost = _product(case) + _once(2 * _score_bytes(case)) + _product(case)  # QKᵀ, softmax, PV
    if not (case.causal or case.window):
        return cost
    # One more pass over S. Each head reads the mask, a byte a score, which S may push out of L2.
    mask, heads = case.seq_len * case.kv_len, case.batch * case.heads
    stays = mask * (1 + ELEMENT_BYTES[case.dtype]) <= L2_BYTES
    return (
        cost + _once(2 * _score_bytes(case)) + Cost(mask * (1 if stays else heads), mask * heads, 0)
    )


def _naive_backward(case: Case) -> Cost:
    # torch's softmax takes two kernels, each with two inputs and an output: P ∘ dP, and then dS.
    softmax = _once(6 * _score_bytes(case))
    scaling = _once(2 * sum(_tensor_bytes(case)))  # of dQ and dK
    return sum([_product(case)] * 4, softmax + scaling)  # dV, dP, dQ and dK


def _product(case: Case) -> Cost:
    """Each of naive's products touches one N×N matrix, one tensor like Q and one like K."""
    scores = _score_bytes(case)
    pairs = scores // ELEMENT_BYTES[case.dtype]
    k = case.batch * case.kv_heads * case.kv_len * _row_bytes(case)
    operands = _tensor_bytes(case)[0] + k
    tiles = max(2 * scores * case.head_dim // GEMM_BLOCK, operands)
    return Cost(scores + operands, scores + tiles, 2 * pairs * case.head_dim)


def _flash_launch(case: Case, tiling: Tiling) -> Cost:
    q, k = _tensor_bytes(case)
    if tiling.sums == "o":
        lse = 0 if case.pass_ == "forward" else _statistic_bytes(case)
        return _once(2 * q + lse) + _stream_keys(case, tiling, products=2)
    # Each launch of the backward pass reads Q, K, V and dO, and computes P again.
    products = 1 + (tiling.sums != "v") + len(tiling.sums)  # S, dP, and one for each gradient
    if tiling.resident == "queries":
        return _once(3 * q) + _stream_keys(case, tiling, products=products)
    keys = _once((2 + len(tiling.sums.replace("q", ""))) * k)
    if "q" not in tiling.sums:
        return keys + _stream_queries(case, tiling, products=products)
    # dQ's fp32 sums are zeroed, added to by each tile, and at last read and converted.
    fused = _stream_queries(case, tiling, products=products, sums_row=FP32 * case.head_dim)
    return keys + fused + _once(2 * _statistic_bytes(case) * case.head_dim + q)


def _stream_keys(case: Case, tiling: Tiling, *, products: int) -> Cost:
    """K and V pass each resident block of queries."""
    passed = walk(case, tiling)
    requested = 2 * passed.rows * _row_bytes(case)
    held = 2 * _tensor_bytes(case)[1]
    misses = _misses(case, held, requested)
    if tiling.sums == "o" and misses == held:
        tiles = case.heads // case.kv_heads * -(-case.seq_len // tiling.block_m)
        misses = max(min(round(held * _overflow(case, tiles, held, DRIFT)), requested), held)
    return Cost(misses, requested, passed.flops(case, products))


def _stream_queries(case: Case, tiling: Tiling, *, products: int, sums_row: int = 0) -> Cost:
    """Q, dO and two statistics pass each resident block of keys, and perhaps dQ's sums."""
    passed = walk(case, tiling)
    row = 2 * _row_bytes(case) + 2 * FP32 + sums_row
    queries = case.batch * case.heads * case.seq_len
    misses = _misses(case, queries * row, passed.rows * row)
    if sums_row and misses == queries * row:
        tiles = -(-case.kv_len // tiling.block_m)  # drawn in order, so they do not drift
        a_head_of_each_group = misses * case.kv_heads // case.heads  # they pass one by one
        misses = round(misses * _overflow(case, tiles, a_head_of_each_group, drift=0))
    written_back = misses * sums_row // row
    return Cost(misses + written_back, passed.rows * row, passed.flops(case, products))


def _overflow(case: Case, tiles: int, streamed: int, drift: float) -> float:
    """How many times over the streamed bytes in flight fill L2, or else 1.

    Each KV head has this many tiles. A wave of them spans several heads, and ends within one more.
    """
    heads = case.batch * case.kv_heads
    a_wave = MULTIPROCESSORS * (2 if case.causal else 1)  # causal tiles go in pairs
    in_flight = min(a_wave / tiles + drift * heads + 1, heads)
    # Under a window, a tile is done with its few rows before its neighbours have moved on.
    return 1.0 if case.window else max(in_flight * streamed / heads / L2_BYTES, 1.0)


def _misses(case: Case, held: int, requested: int) -> int:
    """Streamed tensors cross HBM once if a head's fit in L2, and else once a wave of tiles."""
    heads = case.batch * case.kv_heads
    a_head = held // heads
    if a_head <= L2_BYTES:
        return held
    waves = -(-requested // (a_head * MULTIPROCESSORS))
    return (waves + heads - 1) * a_head  # a wave in which one head ends fetches the next one too


def _v1_forward(case: Case, tiling: Tiling) -> Cost:
    passed = walk(case, tiling)
    q, k = _tensor_bytes(case)
    queries = case.batch * case.heads * case.seq_len
    state = FP32 * (case.head_dim + 2)  # a row of O, with l and m
    # The state is cleared at the start, and O is converted at the end.
    ends = queries * state + (0 if case.dtype == "fp32" else queries * FP32 * case.head_dim + q)
    step = _row_bytes(case) + 2 * state  # Q is read, and the state is read and written
    # A program works through a head, so all heads in flight compete for L2, in its two halves.
    in_flight = min(case.batch * case.heads, MULTIPROCESSORS) * case.seq_len
    stays = in_flight * (_row_bytes(case) + state) <= L2_BYTES
    return Cost(
        ends + 2 * k + (queries if stays else passed.rows) * step,
        ends + 2 * k * case.heads // case.kv_heads + passed.rows * step,
        passed.flops(case, products=2),
    )


def _once(size: int) -> Cost:
    return Cost(size, size, 0)


def _row_bytes(case: Case) -> int:
    return case.head_dim * ELEMENT_BYTES[case.dtype]


def _tensor_bytes(case: Case) -> tuple[int, int]:
    """Of Q, and of as much of K as some query sees."""
    sizes = tensor_sizes(case)
    return sizes.q, sizes.k


def _score_bytes(case: Case) -> int:
    return case.batch * case.heads * case.seq_len * case.kv_len * ELEMENT_BYTES[case.dtype]


def _statistic_bytes(case: Case) -> int:
    return case.batch * case.heads * case.seq_len * FP32
