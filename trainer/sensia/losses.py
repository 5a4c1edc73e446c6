"""SENSIA's losses, one function an equation, and the guide."""

import torch
import torch.nn.functional as F
from torch import Tensor


def info_nce(sources: Tensor, targets: Tensor, temperature: float, alike: Tensor) -> Tensor:
    """SENSIA's symmetric InfoNCE, as a mean over pairs of unit vectors (P,D).

    `alike` (P,P) marks pairs that share a sentence, which are no negatives of each other.
    """
    own = torch.arange(len(sources), device=sources.device)
    scores = (sources.float() @ targets.float().T / temperature).masked_fill(alike & (own[:, None] != own), -torch.inf)
    return (F.cross_entropy(scores, own) + F.cross_entropy(scores.T, own)) / 2


def guide_loss(contexts: Tensor, meanings: Tensor) -> Tensor:
    """The mean cosine distance of context vectors (2P,D), sources then targets, from their pair's meaning.

    `meanings` (2P,D) are unit vectors that stay fixed. A pair's lies midway between its two sentences'.
    """
    goals = F.normalize(meanings.detach().unflatten(0, (2, -1)).sum(0), dim=-1).repeat(2, 1)
    return 1 - (contexts * goals).sum(-1).mean()
