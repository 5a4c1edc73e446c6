"""SENSIA's alignment losses: the paper's InfoNCE, and our guide towards the lexicon.

Shapes: P pairs, D width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def info_nce(sources: Tensor, targets: Tensor, temperature: float, alike: Tensor) -> Tensor:
    """Return the symmetric InfoNCE of `sources` and `targets`, unit vectors (P,D), as a mean over pairs.

    `alike` (P,P) marks pairs that share a sentence, which are no negatives of each other.
    """
    own = torch.arange(len(sources), device=sources.device)
    false_negatives = alike & (own[:, None] != own)
    scores = sources.float() @ targets.float().T / temperature
    scores = scores.masked_fill(false_negatives, -torch.inf)
    source_to_target = F.cross_entropy(scores, own)
    target_to_source = F.cross_entropy(scores.T, own)
    return (source_to_target + target_to_source) / 2


def guide_loss(contexts: Tensor, meanings: Tensor) -> Tensor:
    """Return the mean cosine distance of context vectors (2P,D), sources then targets, from their pair's meaning.

    `meanings` (2P,D) are unit vectors that stay fixed. A pair's lies midway between its two sentences'.
    """
    sides = meanings.detach().unflatten(0, (2, -1))  # (2,P,D)
    goals = F.normalize(sides.sum(0), dim=-1).repeat(2, 1)
    cosines = (contexts * goals).sum(-1)
    return 1 - cosines.mean()
