"""Induction's losses, one function an equation."""

import torch
from torch import Tensor

from acros.senses.geometry import mean_over_pairs, sense_cosines


def distillation_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """Equation 5: KL(teacher || student) at a temperature, from two of (N,V)."""
    teacher = (teacher_logits.float() / temperature).log_softmax(-1)
    student = (logits.float() / temperature).log_softmax(-1)
    return torch.dot(teacher.exp().flatten(), (teacher - student).flatten())


def diversity_loss(senses: Tensor, counts: Tensor) -> Tensor:
    """Equation 7: the mean squared cosine between a token's senses (N,K,D), each token taken `counts` (N,) times."""
    return (mean_over_pairs(sense_cosines(senses).square()) * counts).sum()
