"""Next-token prediction, which both objectives include, summed in blocks so that a batch's logits never all exist.

Shapes: B batch, T tokens, N tokens that have a label, D the width of the head, V vocabulary.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from transformers import PreTrainedModel

from acros_common.models.losses import position_blocks

IGNORE = -100  # The label of a token that is not predicted, as in Transformers.

#: Takes a block's states and the slice that they came from, and returns the block's summed loss.
BlockLoss = Callable[[Tensor, slice], Tensor]


def next_token_labels(labels: Tensor) -> Tensor:
    """Return `labels` (B,T) shifted left, so that each position holds the token that it predicts."""
    return F.pad(labels[:, 1:], (0, 1), value=IGNORE)


def clm_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return Equation 6 as a sum over tokens: the cross-entropy of `logits` (N,V) against `labels` (N,)."""
    return F.cross_entropy(logits.float(), labels, reduction="sum", label_smoothing=smoothing)


def sum_through_head(model: PreTrainedModel, loss_of: BlockLoss, states: Tensor) -> Tensor:
    """Return the sum of `loss_of(states[block], block)` over blocks of `states` (N,D) whose logits fit in memory.

    It is differentiable in `states` and in the weights of `model`'s head, which `loss_of` applies. Each block is
    differentiated at once and dropped. Checkpointing would need the same memory, but runs the head twice.
    """
    trained_weights = [weight for weight in model.get_output_embeddings().parameters() if weight.requires_grad]
    return _BlockwiseSum.apply(loss_of, position_blocks(model, states), states, *trained_weights)


class _BlockwiseSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: BackwardCFunction, loss_of: BlockLoss, blocks: list[slice], states: Tensor, *weights: Tensor
    ) -> Tensor:
        total = states.new_zeros((), dtype=torch.float32)
        states_gradient = torch.zeros_like(states)
        weight_gradients = [torch.zeros_like(weight) for weight in weights]
        for block in blocks:
            with torch.enable_grad():
                block_states = states[block].detach().requires_grad_()
                loss = loss_of(block_states, block)
            block_gradient, *block_weight_gradients = torch.autograd.grad(loss, (block_states, *weights))
            states_gradient[block] = block_gradient
            for gradient, from_block in zip(weight_gradients, block_weight_gradients, strict=True):
                gradient += from_block
            total += loss.detach()
        ctx.save_for_backward(states_gradient, *weight_gradients)
        return total

    @staticmethod
    def backward(ctx: BackwardCFunction, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        (scale,) = output_gradients
        gradients = [scale * gradient for gradient in ctx.saved_tensors]
        return None, None, *gradients  # `loss_of` and `blocks` have none.
