"""The paper's losses, one function an equation, and the guide. Those over tokens are sums; the trainer divides.

Shapes: N tokens, P pairs, K senses, D width, V vocabulary.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from acros.geometry import mean_over_pairs, sense_cosines


def clm_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Equation 6: next-token cross-entropy of logits (N,V) against labels (N,)."""
    return F.cross_entropy(logits.float(), labels, reduction="sum", label_smoothing=smoothing)


def distillation_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """Equation 5: KL(teacher || student) at a temperature, from two of (N,V)."""
    teacher = (teacher_logits.float() / temperature).log_softmax(-1)
    student = (logits.float() / temperature).log_softmax(-1)
    return torch.dot(teacher.exp().flatten(), (teacher - student).flatten())


def diversity_loss(senses: Tensor, counts: Tensor) -> Tensor:
    """Equation 7: the mean squared cosine between a token's senses (N,K,D), each token taken `counts` (N,) times."""
    return (mean_over_pairs(sense_cosines(senses).square()) * counts).sum()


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
