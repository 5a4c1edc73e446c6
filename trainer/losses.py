"""The paper's losses, one function an equation. Each is summed over its N tokens; the trainer divides.

Shapes: N tokens, K senses, D width, V vocabulary.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def clm_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Equation 6: next-token cross-entropy of logits (N,V) against labels (N,)."""
    return F.cross_entropy(logits.float(), labels, reduction="sum")


def distillation_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """Equation 5: KL(teacher || student) at a temperature, from two of (N,V)."""
    teacher = (teacher_logits.float() / temperature).log_softmax(-1)
    student = (logits.float() / temperature).log_softmax(-1)
    return torch.dot(teacher.exp().flatten(), (teacher - student).flatten())


def diversity_loss(senses: Tensor, counts: Tensor) -> Tensor:
    """Equation 7: the mean squared cosine between a token's senses (N,K,D), each token taken `counts` (N,) times."""
    return (mean_over_pairs(sense_cosines(senses).square()) * counts).sum()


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
