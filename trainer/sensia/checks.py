"""Whether a run is helping: check it on held-out pairs as it goes, keep its best weights, and stop it if it harms."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

Figures = Mapping[str, float]

CHECKS = (0.1, 0.4, 0.7)  # as shares of the run
FIRST_CHECK = 5  # No earlier step shows a trend.
# A held-out perplexity that has risen by more than this factor is harm, and not noise.
TARGET_LIMIT = 1.02
SOURCE_LIMIT = 1.5


class HarmCheck(TrainerCallback):
    """Judges `model` by what `measure` says of it. The source language counts only if the run `holds_source`.

    Attributes:
        before: The figures of the model as it came.
        best_step: When the target's perplexity was lowest without harm; 0 for the start.
    """

    def __init__(self, model: nn.Module, measure: Callable[[], Figures], before: Figures, holds_source: bool) -> None:
        self.before = before
        self._measure = measure
        self._holds_source = holds_source
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._keep(0, before)

    def harm(self, figures: Figures) -> str | None:
        """Return how a model with these `figures` is worse than it began, if it is."""
        limits = {"target": TARGET_LIMIT, "source": SOURCE_LIMIT} if self._holds_source else {"target": TARGET_LIMIT}
        for side, limit in limits.items():
            before, after = self.before[f"{side}_perplexity"], figures[f"{side}_perplexity"]
            if not after <= limit * before:
                return f"raised the {side} language's held-out perplexity from {before:.1f} to {after:.1f}"
        return None

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        """Measure the model if a check is due."""
        step = state.global_step
        if step < FIRST_CHECK or step not in (round(share * state.max_steps) for share in CHECKS):
            return
        figures = self._measure()
        if self.harm(figures):
            control.should_training_stop = True
        elif figures["target_perplexity"] < self._best_perplexity:
            self._keep(step, figures)

    @torch.no_grad()
    def restore_best(self) -> None:
        """Give the model the weights that it had at `best_step`."""
        for weight, best in zip(self._weights, self._best, strict=True):
            weight.copy_(best)

    def _keep(self, step: int, figures: Figures) -> None:
        self.best_step, self._best_perplexity = step, figures["target_perplexity"]
        self._best = [weight.detach().to("cpu", copy=True) for weight in self._weights]
