"""Cluster unit vectors, and decide how many clusters they have. The method is ours.

Ward's method cuts them into too many pieces. Then the two that agree most are joined, until no two agree enough. Their
agreement is the cosine that their centres would have without noise, so it does not depend on how large they are, and a
rare meaning is judged as a common one is.

Shapes: n vectors, K clusters, d width.
"""

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import cut_tree, linkage
from torch import Tensor

SAME_MEANING = 0.84  # an agreement, chosen on the validation words of benchmarks/meanings.py
PIECES = 8
FEWEST = 3  # vectors in a cluster
ROUNDS = 3  # of k-means, after each step


def find_centres(vectors: Tensor, count: int | None = None, threshold: float = SAME_MEANING) -> Tensor:
    """Return the unit centres (K,d) of `vectors` (n,d): `count` of them, or as many as agree less than `threshold`."""
    labels = _refined(vectors, _pieces(vectors, count or PIECES))
    while count is None and labels.any():
        sizes = labels.bincount()
        if sizes.min() < FEWEST:
            kept = labels != sizes.argmin()
            labels = _nearest(vectors, _centres(vectors[kept], labels[kept]))
        elif (agreements := _agreements(vectors, labels)).max() >= threshold:
            first, second = divmod(int(agreements.argmax()), len(sizes))
            labels = labels.masked_fill(labels == second, first)
        else:
            break
        labels = _refined(vectors, labels.unique(return_inverse=True)[1])
    return _centres(vectors, labels)


def _pieces(vectors: Tensor, count: int) -> Tensor:
    if len(vectors) <= count:
        return torch.arange(len(vectors))
    return torch.from_numpy(cut_tree(linkage(vectors.numpy(), "ward"), count)[:, 0])


def _sums(vectors: Tensor, labels: Tensor) -> Tensor:
    return torch.stack([vectors[labels == label].sum(0) for label in labels.unique()])


def _centres(vectors: Tensor, labels: Tensor) -> Tensor:
    return F.normalize(_sums(vectors, labels), dim=-1)


def _nearest(vectors: Tensor, centres: Tensor) -> Tensor:
    return (vectors @ centres.T).argmax(-1)


def _refined(vectors: Tensor, labels: Tensor) -> Tensor:
    """Return `labels` after some rounds of k-means, none of which empties a cluster."""
    for _ in range(ROUNDS):
        moved = _nearest(vectors, _centres(vectors, labels))
        if len(moved.unique()) == len(labels.unique()):
            labels = moved
    return labels


def _agreements(vectors: Tensor, labels: Tensor) -> Tensor:
    """Return the mean cosine between two clusters' members, over that among each one's own: (K,K), with no diagonal."""
    sums, sizes = _sums(vectors, labels), labels.bincount()
    products = sums @ sums.T
    within = ((products.diagonal() - sizes) / (sizes * (sizes - 1))).clamp_min(1e-6)
    return (products / sizes.outer(sizes) / within.outer(within).sqrt()).fill_diagonal_(-torch.inf)
