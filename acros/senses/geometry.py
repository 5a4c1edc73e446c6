"""The angles between a token's senses.

Shapes: N tokens, K senses, D width.
"""

import torch
from torch import Tensor


def sense_cosines(senses: Tensor) -> Tensor:
    """Return the cosine between every two senses of each token, in float32: (N,K,D) to (N,K,K)."""
    with torch.autocast(senses.device.type, enabled=False):
        products = senses.float() @ senses.float().mT
    squared_norms = products.diagonal(dim1=-2, dim2=-1)
    norms = squared_norms.clamp_min(1e-24).sqrt()
    return products / (norms[:, :, None] * norms[:, None, :])


def mean_over_pairs(values: Tensor) -> Tensor:
    """Return each token's mean over pairs of different senses, that is, off the diagonal: (N,K,K) to (N,)."""
    num_senses = values.shape[-1]
    num_pairs = num_senses * (num_senses - 1)
    off_diagonal = values.sum((-2, -1)) - values.diagonal(dim1=-2, dim2=-1).sum(-1)
    return off_diagonal / max(num_pairs, 1)
