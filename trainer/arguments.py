"""The settings of induction. One dataclass feeds both Python and the command line."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import TrainingArguments

from acros.trainer.checkpoints import starting_checkpoint

COUNTS = ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps")
PRESETS: dict[str, dict[str, Any]] = {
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
    },
}


def option(default: Any, help: str, **parsing: Any) -> Any:
    return field(default=default, metadata={"help": help, **parsing})


def from_preset(help: str, **parsing: Any) -> Any:
    return option(None, f"{help} The default comes from --preset.", **parsing)


@dataclass
class InductionArguments(TrainingArguments):
    """`TrainingArguments`, plus the loss's and the data's settings. What is not given comes from `preset`."""

    preset: str = option("quick", "quick (minutes on a laptop) or paper (Table 14).")
    max_length: int = from_preset("Tokens in a row.")
    packing: bool = option(True, "Fill each row with several documents, which do not see each other.")
    clm_weight: float = from_preset("Alpha: the next-token loss's share, against distillation's.")
    distillation_temperature: float = option(2.0, "Tau.")
    diversity_weight: float = from_preset("Lambda: the weight of the loss that keeps a token's senses apart.")
    sense_init: str = from_preset("How an untrained pathway's senses start: embeddings, or random as in the paper.")
    gate_init: float = from_preset("Where an untrained pathway's gate starts.")
    sense_learning_rate: float = from_preset("The sense network's own peak rate; the paper uses the main one.")
    gate_learning_rate: float = from_preset("The gate's own peak rate; the paper uses the main one.")
    train_backbone: bool = option(False, "For the Backpack control: train the backbone too, against a frozen copy.")
    step_limit: int = from_preset("The most steps of a run that gives neither max_steps nor num_train_epochs.")
    max_eval_tokens: int = option(16_384, "Evaluate on about this many held-out tokens at most.")
    overwrite_output_dir: bool = option(False, "Replace the run that output_dir holds.")

    per_device_train_batch_size: int = from_preset("Rows in a batch, on each device.")
    gradient_accumulation_steps: int = from_preset("Batches in an update.")
    num_train_epochs: float = from_preset("Passes over the text, which is read once beforehand to count it.")
    learning_rate: float = from_preset("The peak learning rate.")
    weight_decay: float = from_preset("AdamW's weight decay.")
    warmup_steps: float = from_preset("Warm-up steps; below 1, a share of all steps.")
    bf16: bool | None = from_preset(
        "Compute in bfloat16. The pathway's weights stay in float32.", nargs="?", const=True
    )
    greater_is_better: bool | None = option(False, "Whether metric_for_best_model should be high; ours should not.")
    lr_scheduler_type: str = option("cosine", "The learning rate's schedule.")
    per_device_eval_batch_size: int = option(4, "Rows in an evaluation batch, on each device.")
    logging_steps: float = option(10, "Steps between logs.")
    save_steps: float = from_preset("Steps between checkpoints.")
    save_total_limit: int | None = option(2, "How many checkpoints are kept.")

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise ValueError(f"preset={self.preset!r}; use one of {', '.join(PRESETS)}")
        preset = dict(PRESETS[self.preset])
        if self.num_train_epochs is not None:
            preset["step_limit"] = -1
        elif "num_train_epochs" not in preset:
            self.num_train_epochs = 1.0
            self.max_steps: int = self.max_steps if self.max_steps > 0 else self.step_limit or preset["step_limit"]
        if self.fp16:
            preset["bf16"] = False
        for name, value in preset.items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        for name in ("sense_learning_rate", "gate_learning_rate"):
            if getattr(self, name) is None:
                setattr(self, name, self.learning_rate)
        self._check()
        if not torch.accelerator.is_available():
            self.use_cpu, self.dataloader_pin_memory = True, False
        # The stream has one order, which a second worker would repeat or split.
        self.dataloader_num_workers: int = min(self.dataloader_num_workers, 1)
        super().__post_init__()
        if self.n_gpu > 1:  # DataParallel cannot gather senses that are stored once per distinct token.
            warnings.warn(
                f"using 1 of {self.n_gpu} GPUs; start with torchrun or accelerate launch for all", stacklevel=3
            )
            self._n_gpu = 1
        # Every process reads the stream and takes its own rows; batches of unequal width cannot be dispatched.
        self.accelerator_config.dispatch_batches = False
        self.remove_unused_columns, self.average_tokens_across_devices = False, True

    def starting_checkpoint(self, resume: str | bool | None = None) -> str | None:
        """The checkpoint that the run resumes, if any. Raises if the run would replace another unasked."""
        resume = self.resume_from_checkpoint if resume is None else resume
        return starting_checkpoint(self.output_dir, resume, self.overwrite_output_dir)

    def _check(self) -> None:
        if self.sense_init not in ("embeddings", "random"):
            raise ValueError(f"sense_init={self.sense_init!r}; use embeddings or random")
        if self.max_length < 2:
            raise ValueError(f"max_length={self.max_length}; a row needs 2 tokens or more")
        if not 0 <= self.clm_weight <= 1:
            raise ValueError(f"clm_weight={self.clm_weight}; use a share from 0 to 1")
        for name in ("distillation_temperature", "num_train_epochs", "max_eval_tokens", *COUNTS):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name}={getattr(self, name)}; use a positive number")
        for name in ("diversity_weight", "learning_rate", "sense_learning_rate", "gate_learning_rate"):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{name}={getattr(self, name)}; use 0 or more")
        if (self.metric_for_best_model or "loss").removeprefix("eval_") not in ("loss", "perplexity"):
            raise ValueError(f"metric_for_best_model={self.metric_for_best_model!r}; use loss or perplexity")
        if self.hub_strategy in ("checkpoint", "all_checkpoints"):
            raise ValueError("that hub_strategy would publish pickled optimizer state; use every_save or end")
