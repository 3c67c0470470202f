"""The gated delta rule, written apart from the harness, and ways to get it wrong."""

from itertools import pairwise

import torch

CHUNK = 32


def by_token(q, k, v, g, beta, *, initial_state, cu_seqlens=None, mistake=None):
    """The definition."""
    if cu_seqlens is not None:
        outs, states = [], []
        for number, ends in enumerate(pairwise(cu_seqlens.tolist())):
            is_carried = mistake == "carries_the_state_over" and states
            state = states[-1] if is_carried else initial_state[number, None]
            own = (x[:, slice(*ends)] for x in (q, k, v, g, beta))
            out, state = by_token(*own, initial_state=state)
            outs.append(out)
            states.append(state)
        return torch.cat(outs, 1), torch.cat(states)
    dtype, state, outs = v.dtype, initial_state, []
    if mistake == "averages_the_channels_decays":
        g = g.mean(-1)
    if mistake == "has_no_gradient_through_the_state":
        state = state.detach() + 0 * state
    if mistake == "ignores_the_final_states_gradient":
        out, state = by_token(q, k, v, g, beta, initial_state=state)
        return out, state.detach() + 0 * state
    for q_t, k_t, v_t, g_t, beta_t in zip(*_by_head(q, k, v, g, beta, state, 1), strict=True):
        decay = g_t.mT.exp()
        if mistake == "keeps_the_decay_in_bf16":
            decay = decay.bfloat16()
        read = state if mistake == "reads_before_the_decay" else state * decay
        state = state * decay + k_t.mT @ (beta_t * (v_t - k_t @ read))
        outs.append(q_t @ state * q.shape[-1] ** -0.5)
    return torch.cat(outs, 2).transpose(1, 2).to(dtype), state


def by_chunk(q, k, v, g, beta, *, initial_state, mistake):
    """As fast kernels work. Only for a decay by head."""
    dtype, state, outs = v.dtype, initial_state, []
    for q_c, k_c, v_c, g_c, beta_c in zip(*_by_head(q, k, v, g, beta, state, CHUNK), strict=True):
        sums = g_c.cumsum(2)
        if mistake == "divides_by_the_decay":
            between = (sums.exp() / sums.mT.exp()).tril()
        else:
            between = (sums - sums.mT).tril().exp().tril()
        overlaps = (beta_c * k_c @ k_c.mT * between).tril(-1)
        identity = torch.eye(sums.shape[2], device=q.device)
        if mistake == "cuts_the_inverse_short":
            inverse = sum(torch.matrix_power(-overlaps, power) for power in range(6))
        else:
            inverse = torch.linalg.inv(identity + overlaps)
        writes = inverse @ (beta_c * (v_c - k_c * sums.exp() @ state))
        outs.append(q_c * sums.exp() @ state + q_c @ k_c.mT * between @ writes)
        if mistake != "leaves_the_tail_out_of_the_state" or sums.shape[2] == CHUNK:
            last = sums[:, :, -1:]
            update = (k_c * (last - sums).exp()).mT @ writes
            state = last.exp() * state + update
    return (torch.cat(outs, 2).transpose(1, 2) * q.shape[-1] ** -0.5).to(dtype), state


def by_chunk_in_half_precision(q, k, v, g, beta, *, initial_state, mistake):
    """Rounds in other places than the reference. On repeated keys its mean error is smaller."""
    dtype, state, outs = v.dtype, initial_state, []

    def rounded(x):
        return x.to(dtype).float()

    for q_c, k_c, v_c, g_c, beta_c in zip(*_by_head(q, k, v, g, beta, state, 64), strict=True):
        sums, start = g_c.cumsum(2), rounded(state)
        between, last = (sums - sums.mT).tril().exp().tril(), sums[:, :, -1:]
        identity = torch.eye(sums.shape[2], device=q.device)
        inverse = rounded(torch.linalg.inv(identity + (beta_c * k_c @ k_c.mT).tril(-1)))
        writes = rounded(between * inverse * beta_c.mT) @ rounded(v_c - sums.exp() * (k_c @ start))
        outs.append(sums.exp() * (q_c @ start) + rounded(q_c @ k_c.mT * between) @ rounded(writes))
        update = k_c.mT @ rounded(writes * (last - sums).exp())
        if update.requires_grad:  # tensor cores take the state's gradient in the inputs' dtype
            update.register_hook(rounded)
        state = last.exp() * state + update
    return (torch.cat(outs, 2).transpose(1, 2) * q.shape[-1] ** -0.5).to(dtype), state


def _by_head(q, k, v, g, beta, state, size):
    """Each as pieces of shape (batch, heads, size, columns)."""
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    columns = (x.to(state.dtype).reshape(*x.shape[:3], -1) for x in (q, k, v, g, beta))
    return [x.transpose(1, 2).split(size, 2) for x in columns]
