"""The next-token loss of each token and of each sentence, without ever holding all the logits.

Shapes: B batch, T tokens, N positions, D width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from backbone_acros import Head

LOGITS_A_BLOCK = {"cpu": 8_000_000}  # Under 32 MB, which malloc reuses instead of mapping anew.
LOGITS_A_BLOCK_ELSEWHERE = 128_000_000
FEWEST_POSITIONS = 64


def position_blocks(model: PreTrainedModel, states: Tensor) -> list[slice]:
    """Return slices of `states` (N,D) whose logits are small enough to hold."""
    budget = LOGITS_A_BLOCK.get(states.device.type, LOGITS_A_BLOCK_ELSEWHERE)
    vocabulary_size = len(model.get_output_embeddings().weight)
    size = max(FEWEST_POSITIONS, budget // vocabulary_size)
    return [slice(start, start + size) for start in range(0, len(states), size)]


@torch.no_grad()
def token_losses(head: Head, states: Tensor, labels: Tensor) -> Tensor:
    """Return the negative log-probability of each of `labels` (N,) after its state (N,D): (N,)."""
    if len(labels) == 0:
        return states.new_zeros(0, dtype=torch.float32)
    losses = [
        F.cross_entropy(head(states[block]).float(), labels[block], reduction="none")
        for block in position_blocks(head.backbone, states)
    ]
    return torch.cat(losses)


def sentence_losses(head: Head, states: Tensor, token_ids: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    """Return, for each sentence of a right-padded batch, the loss of each of its tokens but the first.

    `states` (B,T,D) are the head's input at `token_ids` (B,T). Tokens where `mask` (B,T) is 0 are not scored.

    Example:
        >>> states = head_input(model, **inputs)
        >>> losses = sentence_losses(Head(model), states, inputs["input_ids"], inputs["attention_mask"])
        >>> perplexity = torch.cat(losses).mean().exp()
    """
    scored = mask[:, 1:].bool()
    losses = token_losses(head, states[:, :-1][scored], token_ids[:, 1:][scored])
    return losses.split(scored.sum(1).tolist())
