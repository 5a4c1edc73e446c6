"""The losses that go through the model's head: learn the target language, leave its loops, and hold the source.

Shapes: B texts, T tokens, N tokens that a loss counts, D width.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from acros.trainer.next_token import IGNORE, clm_loss, next_token_labels, sum_through_head
from acros.trainer.sensia.loops import unlikelihood_loss
from acros.trainer.teacher import Teacher, distillation_loss
from backbone_acros import head_input
from modeling_acros import AcrosForCausalLM


class SummedLoss(NamedTuple):
    """A loss's `total` over a number of `tokens`."""

    total: Tensor
    tokens: int


@dataclass
class LanguageLosses:
    """Each method sums one loss of `model`, computed under `autocast`. `teacher` is the backbone as it was."""

    model: AcrosForCausalLM
    teacher: Teacher
    autocast: Callable[[], AbstractContextManager[None]]

    def next_token(self, states: Tensor, labels: Tensor, smoothing: float, end_of_text: int | None) -> SummedLoss:
        """Return Equation 6 of `states` (B,T,D) at their `labels` (B,T). Each text may go on with `end_of_text`."""
        labels = next_token_labels(labels)
        labelled = labels != IGNORE
        if end_of_text is not None:
            # Alignment makes the last state a sentence vector. Without a label, the head reads nonsense from it.
            labels = labels.masked_fill(labelled.roll(1, 1) & ~labelled, end_of_text)
        total = self._at_labels(functools.partial(clm_loss, smoothing=smoothing), states, labels)
        return SummedLoss(total, int(labelled.sum()))  # Without the ends, as the Trainer counts.

    def loops(self, states: Tensor, repeats: Tensor) -> Tensor:
        """Return the penalty of `states` (B,T,D) for the `repeats` (B,T) in the model's own writing."""
        return self._at_labels(unlikelihood_loss, states, next_token_labels(repeats))

    @torch.no_grad()
    def unadapted_states(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return what the backbone's head read before the run, at each token of right-padded texts (B,T): (N,D)."""
        width = int(mask.sum(1).max())
        ids, mask = ids[:, :width], mask[:, :width]
        without_adapter = self.model.disable_adapter() if hasattr(self.model, "peft_config") else nullcontext()
        backbone = self.teacher.backbone
        was_training = backbone.training
        with without_adapter, self.autocast():
            states = head_input(backbone.eval(), input_ids=ids, attention_mask=mask)
        backbone.train(was_training)
        return states[mask.bool()]

    def drift(self, states: Tensor, unadapted: Tensor) -> SummedLoss:
        """Return the KL from the predictions of `unadapted` states to those of `states`, both (N,D)."""

        def block_loss(block_states: Tensor, block: slice) -> Tensor:
            with self.autocast():
                logits, before = self.model.logits_of(block_states), self.teacher.logits_of(unadapted[block])
            return distillation_loss(logits, before.detach(), temperature=1.0)

        return SummedLoss(sum_through_head(self.model, block_loss, states), len(states))

    def _at_labels(self, loss_of: Callable[[Tensor, Tensor], Tensor], states: Tensor, labels: Tensor) -> Tensor:
        labelled = labels != IGNORE
        labels = labels[labelled]

        def block_loss(block_states: Tensor, block: slice) -> Tensor:
            with self.autocast():
                logits = self.model.logits_of(block_states)
            return loss_of(logits, labels[block])

        return sum_through_head(self.model, block_loss, states[labelled])
