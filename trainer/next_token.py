"""Next-token prediction, which both objectives include.

Shapes: B batch, T tokens, N tokens that have a label, V vocabulary.
"""

import torch.nn.functional as F
from torch import Tensor

IGNORE = -100  # The label of a token that is not predicted, as in Transformers.


def next_token_labels(labels: Tensor) -> Tensor:
    """Return `labels` (B,T) shifted left, so that each position holds the token that it predicts."""
    return F.pad(labels[:, 1:], (0, 1), value=IGNORE)


def clm_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return Equation 6 as a sum over tokens: the cross-entropy of `logits` (N,V) against `labels` (N,)."""
    return F.cross_entropy(logits.float(), labels, reduction="sum", label_smoothing=smoothing)
