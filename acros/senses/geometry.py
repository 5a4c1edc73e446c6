"""The angles between a token's senses. Shapes: N tokens, K senses, D width."""

import torch
from torch import Tensor


def sense_cosines(senses: Tensor) -> Tensor:
    """(N,K,D) to (N,K,K)."""
    with torch.autocast(senses.device.type, enabled=False):
        products = senses.float() @ senses.float().mT
    norms = products.diagonal(dim1=-2, dim2=-1).clamp_min(1e-24).sqrt()
    return products / (norms[:, :, None] * norms[:, None, :])


def mean_over_pairs(values: Tensor) -> Tensor:
    """The mean of (N,K,K) off its diagonal: (N,)."""
    num_senses = values.shape[-1]
    total = values.sum((-2, -1)) - values.diagonal(dim1=-2, dim2=-1).sum(-1)
    return total / max(num_senses * (num_senses - 1), 1)
