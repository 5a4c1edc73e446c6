"""Sum a loss over blocks of positions, so that the logits of a whole batch never exist."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

BlockLoss = Callable[[Tensor, slice], Tensor]


def blockwise_sum(loss_of: BlockLoss, states: Tensor, blocks: list[slice], weights: Iterable[Tensor] = ()) -> Tensor:
    """The sum of `loss_of(states[block], block)`, differentiable in `states` (N,D) and in the `weights` it uses.

    Each block is differentiated at once and dropped. Checkpointing would need the same memory, but runs the head twice.
    """
    return _BlockwiseSum.apply(loss_of, blocks, states, *(weight for weight in weights if weight.requires_grad))


class _BlockwiseSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss_of: BlockLoss, blocks: list[slice], states: Tensor, *weights: Tensor) -> Tensor:
        total = states.new_zeros((), dtype=torch.float32)
        gradients = [torch.zeros_like(tensor) for tensor in (states, *weights)]
        for block in blocks:
            with torch.enable_grad():
                part = states[block].detach().requires_grad_()
                loss = loss_of(part, block)
            gradients[0][block], *others = torch.autograd.grad(loss, (part, *weights))
            for gradient, other in zip(gradients[1:], others, strict=True):
                gradient += other
            total += loss.detach()
        ctx.save_for_backward(*gradients)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return None, None, *(scale * gradient for gradient in ctx.saved_tensors)
