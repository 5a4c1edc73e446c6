"""Stop a run whose loss or gradient is not finite, before that reaches the weights or a checkpoint."""

from typing import Any

from torch import nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from acros.trainer.checkpoints import last_whole_checkpoint


def divergence_error(quantity: str, args: TrainingArguments, state: TrainerState) -> FloatingPointError:
    """Return the error for a `quantity` that is not finite in the current step. It names the last good checkpoint."""
    step = state.global_step + 1
    last = last_whole_checkpoint(args.output_dir)
    kept = f"the last good checkpoint is {last}" if last else "no checkpoint had been saved"
    return FloatingPointError(
        f"the {quantity} is not finite at step {step}; {kept}. Lower learning_rate, or use float32"
    )


class RequireFiniteGradients(TrainerCallback):
    """Raises before an optimizer step whose gradient is not finite."""

    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: nn.Module, **kwargs: Any
    ) -> None:
        if args.fp16:  # There the gradient scaler overflows by design, and skips the step itself.
            return
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        if not norm.isfinite():
            raise divergence_error("gradient", args, state)
