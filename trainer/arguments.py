"""The settings that both trainers share. One dataclass feeds both Python and the command line."""

import warnings
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from transformers import TrainingArguments

from acros.trainer.checkpoints import starting_checkpoint

RATES = ("learning_rate", "sense_learning_rate", "gate_learning_rate")
COUNTS = ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps")


def option(default: Any, help: str, **parsing: Any) -> Any:
    return field(default=default, metadata={"help": help, **parsing})


def from_preset(help: str, **parsing: Any) -> Any:
    return option(None, f"{help} The default comes from --preset.", **parsing)


@dataclass
class PathwayArguments(TrainingArguments):
    """`TrainingArguments` in which what is not given comes from `preset`."""

    presets: ClassVar[dict[str, dict[str, Any]]]

    preset: str = option("quick", "quick (minutes on a laptop) or paper (the paper's settings).")
    max_length: int = from_preset("The most tokens in a row.")
    sense_learning_rate: float = from_preset("The sense network's own peak rate; the paper uses the main one.")
    gate_learning_rate: float = from_preset("The gate's own peak rate; the paper uses the main one.")
    step_limit: int = from_preset("The most steps of a run that gives neither max_steps nor num_train_epochs.")
    overwrite_output_dir: bool = option(False, "Replace the run that output_dir holds.")

    per_device_train_batch_size: int = from_preset("Rows in a batch, on each device.")
    gradient_accumulation_steps: int = from_preset("Batches in an update.")
    num_train_epochs: float = from_preset("Passes over the text, which is read once beforehand to count it.")
    learning_rate: float = from_preset("The peak learning rate.")
    weight_decay: float = from_preset("AdamW's weight decay.")
    warmup_steps: float = from_preset("Warm-up steps; below 1, a share of all steps.")
    bf16: bool | None = from_preset("Compute in bfloat16. Trained weights stay in float32.", nargs="?", const=True)
    lr_scheduler_type: str = option("cosine", "The learning rate's schedule.")
    per_device_eval_batch_size: int = option(4, "Rows in an evaluation batch, on each device.")
    logging_steps: float = option(10, "Steps between logs.")
    save_steps: float = from_preset("Steps between checkpoints.")
    save_total_limit: int | None = option(2, "How many checkpoints are kept.")

    def __post_init__(self) -> None:
        if self.preset not in self.presets:
            raise ValueError(f"preset={self.preset!r}; use one of {', '.join(self.presets)}")
        preset = dict(self.presets[self.preset])
        if self.num_train_epochs is not None:
            preset["step_limit"] = -1
        elif "num_train_epochs" not in preset:
            self.num_train_epochs = 1.0
            self.max_steps: int = self.max_steps if self.max_steps > 0 else self.step_limit or preset["step_limit"]
        if self.fp16:
            preset["bf16"] = False
        self.from_preset = [name for name in (*preset, *RATES) if getattr(self, name) is None]
        for name, value in preset.items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        for name in RATES:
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

    @property
    def rows_a_step(self) -> int:
        return self.train_batch_size * self.gradient_accumulation_steps * self.world_size

    def starting_checkpoint(self, resume: str | bool | None = None) -> str | None:
        """The checkpoint that the run resumes, if any. Raises if the run would replace another unasked."""
        resume = self.resume_from_checkpoint if resume is None else resume
        return starting_checkpoint(self.output_dir, resume, self.overwrite_output_dir)

    def _check(self) -> None:
        if self.max_length < 2:
            raise ValueError(f"max_length={self.max_length}; a row needs 2 tokens or more")
        self._check_positive("num_train_epochs", *COUNTS)
        self._check_not_negative(*RATES)
        if self.hub_strategy in ("checkpoint", "all_checkpoints"):
            raise ValueError("that hub_strategy would publish pickled optimizer state; use every_save or end")

    def _check_positive(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name) > 0:
                raise ValueError(f"{name}={getattr(self, name)}; use a positive number")

    def _check_not_negative(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name) >= 0:
                raise ValueError(f"{name}={getattr(self, name)}; use 0 or more")

    def _check_shares(self, *names: str) -> None:
        for name in names:
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name}={getattr(self, name)}; use a share from 0 to 1")

    def _check_best_metric(self, *known: str) -> None:
        """The first is the default. The Trainer would find a wrong name only at the first evaluation."""
        metric = (self.metric_for_best_model or known[0]).removeprefix("eval_")
        if metric not in known:
            raise ValueError(f"metric_for_best_model={metric!r}; use one of {', '.join(known)}")
        if self.load_best_model_at_end:
            self.metric_for_best_model: str | None = metric
        if self.greater_is_better is None:
            self.greater_is_better: bool | None = not metric.endswith(("loss", "perplexity"))
