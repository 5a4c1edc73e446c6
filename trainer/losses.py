"""The paper's losses, one function an equation. Each is summed over its N tokens; the trainer divides.

Shapes: N tokens, K senses, D width, V vocabulary.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from acros.geometry import mean_over_pairs, sense_cosines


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
