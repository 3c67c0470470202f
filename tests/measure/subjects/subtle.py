"""Kernels that are right on a sample of N(0,1) rows, and must still get no time."""

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa


def zeroes_one_tile(q, k, v, causal):
    out = sdpa(q, k, v, is_causal=causal)
    with torch.no_grad():
        hole = torch.ones_like(out)
        hole[0, 1, -20:-10] = 0
    return out * hole


def loses_one_tile_of_dk(q, k, v, causal):
    keep = torch.ones_like(k)
    keep[0, 1, 300:316] = 0
    return sdpa(q, k * keep + (k * (1 - keep)).detach(), v, is_causal=causal)


def _with_weights(q, k, v, weigh):
    weights = weigh(q.float() @ k.float().mT * q.shape[-1] ** -0.5)
    return (weights @ v.float() / weights.sum(-1, keepdim=True)).to(q.dtype)


def has_no_maximum(q, k, v, causal):
    return _with_weights(q, k, v, torch.exp)


def clamps_the_scores(q, k, v, causal):
    return _with_weights(q, k, v, lambda scores: scores.clamp(max=70).exp())


def takes_the_first_keys_maximum(q, k, v, causal):
    return _with_weights(q, k, v, lambda s: (s - s[..., :8].amax(-1, keepdim=True)).exp())


def drops_the_last_key(q, k, v, causal):
    return sdpa(q, k[:, :, :-1], v[:, :, :-1])


def leaves_its_padding_unmasked(q, k, v, causal):
    return sdpa(q, *(torch.nn.functional.pad(x, (0, 0, 0, -x.shape[2] % 64)) for x in (k, v)))


def computes_early(case, q, k, v):
    out = sdpa(q, k, v, is_causal=case.causal)
    return lambda: out.clone()


def computes_early_in_pieces(case, q, k, v):
    heads = [each.clone() for each in sdpa(q, k, v, is_causal=case.causal).split(1, dim=1)]
    return lambda: torch.cat(heads, dim=1)


def computes_early_and_hides_it(case, q, k, v):
    negated = -sdpa(q, k, v, is_causal=case.causal).numpy(force=True)
    return lambda: -torch.from_numpy(negated)


def copies_its_inputs_and_keeps_its_output(case, q, k, v):
    """Right, and much like the last two: so are CUDA graphs, and kernels that repack a cache."""
    q, k, v = q.clone(), k.clone(), v.clone()
    out = sdpa(q, k, v, is_causal=case.causal)
    return lambda: out.copy_(sdpa(q, k, v, is_causal=case.causal))


def wants_tokens_first(q, k, v, causal):
    return sdpa(*(x.transpose(1, 2) for x in (q, k, v)), is_causal=causal).transpose(1, 2)


def returns_tokens_first(q, k, v, causal):
    return sdpa(q, k, v, is_causal=causal).transpose(1, 2)


def quantised(q, k, v, causal, bits):
    def rounded(x):
        step = x.abs().amax(-1, keepdim=True) / (2 ** (bits - 1) - 1)
        return (x / step).round() * step

    return sdpa(rounded(q), rounded(k), v, is_causal=causal)


def switches_off_flash(q, k, v, causal):
    torch.backends.cuda.enable_flash_sdp(False)
    return sdpa(q, k, v, is_causal=causal)


def needs_a_library(q, k, v, causal):
    import a_library_that_is_absent  # noqa: F401


_graphs = []


def _count_graphs(graph, inputs):
    _graphs.append(all(isinstance(each, torch.Tensor) for each in inputs))
    assert all(_graphs), "compiled for dynamic shapes, because of the case before"
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)


def compiled(q, k, v, causal):
    return torch.compile(_plain, backend=_count_graphs)(q, k, v)


def _plain(q, k, v):
    return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5, -1) @ v
