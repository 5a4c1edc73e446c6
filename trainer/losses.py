"""The paper's losses, one function an equation, and the guide. Those over tokens are sums; the trainer divides.

Shapes: N tokens, P pairs, K senses, D width, V vocabulary.
"""

import torch.nn.functional as F
from torch import Tensor


def clm_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Equation 6: next-token cross-entropy of logits (N,V) against labels (N,)."""
    return F.cross_entropy(logits.float(), labels, reduction="sum", label_smoothing=smoothing)
