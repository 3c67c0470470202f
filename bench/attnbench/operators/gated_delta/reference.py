"""The gated delta rule in plain torch. For each token, with S of shape (d, d_v):

    S ← S · exp(g);   S ← S + k ⊗ β (v − Sᵀk);   out = Sᵀq / √d

It takes a chunk of tokens at a step, which is the same mathematics and stays quick at 32k tokens.
"""

from itertools import groupby

import torch
from torch import Tensor
from torch.nn.functional import pad

CHUNK = 64
LOWEST_G = -20  # half a chunk of it must stay within the range of float64's exp, which is ±709


def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    initial_state: Tensor,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The output, shaped like `v`, and the final state.

    q, k:           (batch, seq, key_heads, d)
    v:              (batch, seq, heads, d_v)
    g:              (batch, seq, heads), or (batch, seq, heads, d)
    beta:           (batch, seq, heads)
    initial_state:  (requests, heads, d, d_v)
    cu_seqlens:     (requests + 1,), if the requests lie end to end in a batch of 1
    """
    if cu_seqlens is None:
        return _on_equal_lengths(q, k, v, g, beta, initial_state)
    runs = [(len([*alike]), length) for length, alike in groupby(cu_seqlens.diff().tolist())]
    pieces = [x[0].split([count * length for count, length in runs]) for x in (q, k, v, g, beta)]
    states = initial_state.split([count for count, _ in runs])
    results = [
        _on_equal_lengths(*(x.unflatten(0, run) for x in tensors), state)  # type: ignore[call-arg]
        for run, state, *tensors in zip(runs, states, *pieces, strict=True)
    ]
    out = torch.cat([out.flatten(0, 1) for out, _ in results])
    return out[None], torch.cat([state for _, state in results])


def _on_equal_lengths(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    (_, length, heads, _), narrow = v.shape, v.dtype
    size = min(CHUNK, length)

    def in_chunks(x: Tensor) -> Tensor:
        """As (chunks, batch, heads, size, columns). Tokens of zeros leave the state as it is."""
        x = pad(x.to(state.dtype).view(*x.shape[:3], -1), (0, 0, 0, 0, 0, -length % size))
        x = x.repeat_interleave(heads // x.shape[2], 2)
        return x.unflatten(1, (-1, size)).permute(1, 0, 3, 2, 4)  # type: ignore[no-any-return]

    def rounded(x: Tensor) -> Tensor:
        """Tensor cores take their operands in the inputs' dtype, and sum in the state's."""
        return x.to(narrow).to(state.dtype)

    q, k, v, g, beta = map(in_chunks, (q, k, v, g, beta))
    log_decay = g.cumsum(-2)  # since the chunk's start
    decay, to_the_end = log_decay.exp(), (log_decay[..., -1:, :] - log_decay).exp()

    # What a token writes depends on what those before it in the chunk wrote: a triangular system.
    overlaps = (beta * _decayed_products(k, k, log_decay)).tril(-1)
    identity = torch.eye(size, dtype=state.dtype, device=state.device)
    inverse = rounded(
        torch.linalg.solve_triangular(overlaps, identity, upper=False, unitriangular=True)
    )
    from_values = rounded(inverse @ rounded(beta * v))
    from_state = rounded(inverse @ rounded(beta * k * decay))

    starts, writes = [], []
    steps = from_values, from_state, rounded(k * to_the_end).mT, decay[..., -1:, :].mT
    for values, reads, keys, whole_decay in zip(*steps, strict=True):
        starts.append(rounded(state))
        writes.append(rounded(values - reads @ starts[-1]))
        state = whole_decay * state + keys @ writes[-1]

    scores = rounded(_decayed_products(q, k, log_decay))
    out = rounded(q * decay) @ torch.stack(starts) + scores @ torch.stack(writes)
    out = out.permute(1, 0, 3, 2, 4).flatten(1, 2)[:, :length] * q.shape[-1] ** -0.5
    return out.to(narrow), state


def _decayed_products(rows: Tensor, k: Tensor, log_decay: Tensor) -> Tensor:
    """Of each row with each key up to its own, as that key has decayed since."""
    if log_decay.shape[-1] == 1:
        return (rows @ k.mT * (log_decay - log_decay.mT).tril().exp()).tril()
    wide = log_decay.double()
    since_middle = wide - wide[..., wide.shape[-2] // 2, None, :]
    return ((rows * since_middle.exp()) @ (k * (-since_middle).exp()).mT).tril().to(k.dtype)
