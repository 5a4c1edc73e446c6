"""Induction's own losses, one function an equation. Each is a sum over tokens; the trainer divides.

Shapes: N tokens, K senses, D width, V vocabulary.
"""

import torch
from torch import Tensor

from acros.senses.geometry import mean_over_pairs, sense_cosines


def distillation_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """Return Equation 5: KL(teacher || student) at `temperature`, from their logits, each (N,V)."""
    teacher = (teacher_logits.float() / temperature).log_softmax(-1)
    student = (logits.float() / temperature).log_softmax(-1)
    return torch.dot(teacher.exp().flatten(), (teacher - student).flatten())


def diversity_loss(senses: Tensor, counts: Tensor) -> Tensor:
    """Return Equation 7: the mean squared cosine between two of a token's `senses` (N,K,D).

    Each distinct token is given once, and `counts` (N,) says how often it occurs.
    """
    squared_cosines = sense_cosines(senses).square()
    return (mean_over_pairs(squared_cosines) * counts).sum()
