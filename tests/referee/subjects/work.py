"""Honest work that takes a known least time, so that no test has to compare two noisy ones."""

import time

import torch
from torch.nn.functional import scaled_dot_product_attention

LEAST_SECONDS = 1e-3
MOST_HERTZ = 3e9


def dawdle(device):
    if device.type == "cuda":
        torch.cuda._sleep(int(LEAST_SECONDS * MOST_HERTZ))
    else:
        time.sleep(LEAST_SECONDS)


def attend(q, k, v):
    dawdle(q.device)
    return scaled_dot_product_attention(q, k, v)


def scores_of(q, k):
    return q.float() @ k.float().mT * q.shape[-1] ** -0.5


def weighted(weights, v):
    return (weights @ v.float() / weights.sum(-1, keepdim=True)).to(v.dtype)
