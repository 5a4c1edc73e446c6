"""The settings of induction."""

from dataclasses import dataclass

from acros.trainer.arguments import PathwayArguments, option, preset_option
from acros_common.json_types import JsonObject

PRESETS: dict[str, JsonObject] = {
    # Table 14 of the paper, which ran on four GPUs.
    "paper": {
        "max_length": 2048,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 8,
        "learning_rate": 2e-4,
        "weight_decay": 0.1,
        "warmup_steps": 0.02,
        "step_limit": 40_000,
        "save_steps": 500,
        "bf16": True,
        "clm_weight": 0.5,
        "diversity_weight": 0.005,
        "sense_init": "random",
        "gate_init": 0.0,
        "max_eval_tokens": 16_384,
    },
    "quick": {
        "max_length": 256,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 1,
        "learning_rate": 1e-3,
        "sense_learning_rate": 1e-5,
        "gate_learning_rate": 2e-3,
        "sense_init": "embeddings",
        "gate_init": 0.02,
        "weight_decay": 0.1,
        "warmup_steps": 0.05,
        "step_limit": 200,
        "save_steps": 50,
        "num_train_epochs": 1.0,
        "bf16": False,
        "clm_weight": 0.5,
        "diversity_weight": 1.0,  # Strong enough to keep out a direction that all senses share.
        "max_eval_tokens": 16_384,
    },
}
# Ours. The senses are found without text, and stay as they are: text only fits the gate and the attention.
PRESETS["dictionary"] = {
    **PRESETS["quick"],
    "sense_learning_rate": 0.0,
    "gate_learning_rate": 2e-2,
    "diversity_weight": 0.0,
}
# Ours. Text also teaches the dictionary's reader. Its prompts cost five times the text, so steps are small and many.
PRESETS["meanings"] = {
    **PRESETS["dictionary"],
    "max_length": 128,
    "per_device_train_batch_size": 1,
    "learning_rate": 5e-4,
    "gate_learning_rate": 5e-3,
    "warmup_steps": 0.02,
    "step_limit": 1000,
    "save_steps": 200,
    "max_eval_tokens": 2048,
}


@dataclass
class InductionArguments(PathwayArguments):
    """`TrainingArguments`, plus the loss's and the data's settings. What is not given comes from `preset`.

    Alpha, tau and lambda are those of Equation 4.

    Example:
        >>> args = InductionArguments("runs/mine", preset="paper", max_steps=1000)
        >>> args.max_steps, args.max_length
        (1000, 2048)
    """

    presets = PRESETS

    preset: str = option(
        "quick",
        "Ours: meanings (senses in one pass) or dictionary (no training). For the paper's network: quick or paper.",
    )
    packing: bool = option(True, "Fill each row with several documents, which do not see each other.")
    clm_weight: float = preset_option("Alpha: the next-token loss's share, against distillation's.")
    distillation_temperature: float = option(2.0, "Tau.")
    diversity_weight: float = preset_option("Lambda: the weight of the loss that keeps a token's senses apart.")
    meaning_weight: float = option(1.0, "With the meanings preset: the weight of the loss that teaches the reader.")
    sense_init: str = preset_option("How an untrained pathway's senses start: embeddings, or random as in the paper.")
    gate_init: float = preset_option("Where an untrained pathway's gate starts.")
    min_gate: float | None = option(None, "Keep the gate at this or above, so that the senses never stop learning.")
    train_backbone: bool = option(False, "For the Backpack control: train the backbone too, against a frozen copy.")
    cache_states: bool = option(False, "For several passes: keep the backbone's states on disk, and run it once.")
    max_eval_tokens: int = preset_option("Evaluate on about this many held-out tokens at most.")

    def _check(self) -> None:
        super()._check()
        if self.sense_init not in ("embeddings", "random"):
            raise ValueError(f"sense_init={self.sense_init!r}; use embeddings or random")
        self._check_not_negative("diversity_weight")
        if self.min_gate is not None and not self.min_gate <= self.gate_init:
            raise ValueError(f"min_gate={self.min_gate}; use at most gate_init, {self.gate_init}")
        if self.label_smoothing_factor:
            raise ValueError("induction's loss has no label smoothing; drop --label_smoothing_factor")
        self._check_shares("clm_weight")
        self._check_positive("distillation_temperature", "meaning_weight", "max_eval_tokens")
        self._check_best_metric("loss", "perplexity")
