"""The loss of each token, without ever holding all the logits.

Shapes: N positions, D width, V vocabulary.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from backbone_acros import Head

LOGITS_A_BLOCK = {"cpu": 8_000_000}  # Under 32 MB, which malloc reuses instead of mapping anew.


LOGITS_A_BLOCK_ELSEWHERE = 128_000_000


def position_blocks(model: Any, states: Tensor) -> list[slice]:
    """Slices of `states` (N,D) whose logits are small enough to hold."""
    budget = LOGITS_A_BLOCK.get(states.device.type, LOGITS_A_BLOCK_ELSEWHERE)
    size = max(64, budget // len(model.get_output_embeddings().weight))
    return [slice(start, start + size) for start in range(0, len(states), size)]


@torch.no_grad()
def token_losses(head: Head, states: Tensor, labels: Tensor) -> Tensor:
    """The negative log-probability of each label (N,) after its state (N,D)."""
    blocks = position_blocks(head.backbone, states)
    return torch.cat([F.cross_entropy(head(states[b]).float(), labels[b], reduction="none") for b in blocks])
