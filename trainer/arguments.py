"""The settings that both trainers share. One dataclass feeds both Python and the command line.

A setting that the user gave wins. Every other one gets its value through `PathwayArguments.set_defaults`, from these
in turn, of which the last wins:

1. the preset;
2. the other settings (with LoRA, for one, SENSIA has a higher learning rate);
3. the model's shape (`fit_to_shape` in `induction/initialisation.py`);
4. the run that is resumed (`resuming.py`).
"""

import itertools
import math
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import torch
from tqdm.auto import tqdm
from transformers import TrainingArguments

from acros.trainer.output_folder import check_no_trainer_in, starting_checkpoint
from acros_common.json_types import JsonObject

Value = TypeVar("Value")

LEARNING_RATES = ("learning_rate", "sense_learning_rate", "gate_learning_rate")
BATCH_SIZES = ("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps")

PERIODIC_EVENTS = ("eval", "save", "logging")


def option(default: Value, help: str, **parsing: Any) -> Value:
    """Return a field with a default and a help text. `parsing` goes to argparse's `add_argument`."""
    return field(default=default, metadata={"help": help, **parsing})


def preset_option(help: str, **parsing: Any) -> Any:
    """Return a field whose default comes from the preset.

    It is None only until `__post_init__` has run, so it may be declared with the type that it has afterwards.
    """
    return option(None, f"{help} The default comes from --preset.", **parsing)


@dataclass
class PathwayArguments(TrainingArguments):
    """`TrainingArguments` in which what is not given comes from `preset`.

    Attributes:
        presets: Each preset's settings, by its name.
        defaulted: The names of the settings whose values came from `set_defaults`, and not from the user.
    """

    presets: ClassVar[dict[str, JsonObject]]

    preset: str = option("quick", "quick (minutes on a laptop) or paper (the paper's settings).")
    max_length: int = preset_option("The most tokens in a row.")
    sense_learning_rate: float = preset_option("The sense network's own peak rate; the paper uses the main one.")
    gate_learning_rate: float = preset_option("The gate's own peak rate; the paper uses the main one.")
    step_limit: int = preset_option("The most steps of a run that gives neither max_steps nor num_train_epochs.")
    save_backbone: bool = option(True, "With false, save the pathway alone, and name the frozen backbone.")
    overwrite_output_dir: bool = option(False, "Replace the run that output_dir holds.")

    per_device_train_batch_size: int = preset_option("Rows in a batch, on each device.")
    gradient_accumulation_steps: int = preset_option("Batches in an update.")
    num_train_epochs: float = preset_option("Passes over the text, which is read once beforehand to count it.")
    learning_rate: float = preset_option("The peak learning rate.")
    weight_decay: float = preset_option("AdamW's weight decay.")
    warmup_steps: float = preset_option("Warm-up steps; below 1, a share of all steps.")
    bf16: bool | None = preset_option("Compute in bfloat16. Trained weights stay in float32.", nargs="?", const=True)
    lr_scheduler_type: str = option("cosine", "The learning rate's schedule.")
    per_device_eval_batch_size: int = option(4, "Rows in an evaluation batch, on each device.")
    logging_steps: float = option(10, "Steps between logs.")
    save_steps: float = preset_option("Steps between checkpoints.")
    save_total_limit: int | None = option(2, "How many checkpoints are kept.")

    def __post_init__(self) -> None:
        self.defaulted: frozenset[str] = frozenset()  # Frozen, so that a copy of the arguments has its own.
        if self.output_dir is not None:
            self.output_dir: str = os.path.expanduser(self.output_dir)
        self._apply_preset()
        self._check()
        if not torch.accelerator.is_available():
            self.use_cpu = True
            self.dataloader_pin_memory = False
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
        self.remove_unused_columns = False
        self.average_tokens_across_devices = True

    def set_defaults(self, **defaults: object) -> None:
        """Give each setting its value in `defaults`, unless the user gave it one.

        Example:
            >>> args = InductionArguments("runs/mine", learning_rate=0.1)
            >>> args.set_defaults(learning_rate=0.5, weight_decay=0.0)
            >>> args.learning_rate, args.weight_decay
            (0.1, 0.0)
        """
        for name, value in defaults.items():
            if name in self.defaulted or getattr(self, name) is None:
                setattr(self, name, value)
                self.defaulted |= {name}

    def fit_to_context(self, context: int | None) -> None:
        """Shorten the preset's `max_length` to a model's `context`, and refuse a longer one that the user gave."""
        if context is None or self.max_length <= context:
            return
        if "max_length" not in self.defaulted:
            raise ValueError(f"max_length={self.max_length} is beyond this model's context; use {context} or less")
        self.max_length = context

    @property
    def rows_a_step(self) -> int:
        """The global batch size: the rows that one update reads, over all processes and accumulated batches."""
        return self.train_batch_size * self.gradient_accumulation_steps * self.world_size

    @property
    def shuffle_seed(self) -> int:
        """The seed of the training data's order."""
        return self.seed if self.data_seed is None else self.data_seed

    def starting_checkpoint(self, resume: str | bool | None = None) -> str | None:
        """Return the checkpoint that the run resumes, or None for a new run.

        Args:
            resume: In place of `resume_from_checkpoint`: a checkpoint's folder, or "last" or True for the newest.

        Raises:
            FileExistsError: If the run would replace another, and `overwrite_output_dir` is not set; or if
                another trainer is running in the folder.
        """
        if self.should_save:  # The run's other processes could find the lock taken by this one.
            check_no_trainer_in(self.output_dir)
        if resume is None:
            resume = self.resume_from_checkpoint
        return starting_checkpoint(self.output_dir, resume, self.overwrite_output_dir)

    def _apply_preset(self) -> None:
        if self.preset not in self.presets:
            raise ValueError(f"preset={self.preset!r}; use one of {', '.join(self.presets)}")
        preset = self.presets[self.preset]
        epochs_are_given = self.num_train_epochs is not None

        self.set_defaults(**preset)
        self.set_defaults(
            sense_learning_rate=preset.get("sense_learning_rate", self.learning_rate),
            gate_learning_rate=preset.get("gate_learning_rate", self.learning_rate),
        )
        if self.fp16:
            self.set_defaults(bf16=False)
        if epochs_are_given:
            self.set_defaults(step_limit=-1)
        elif "num_train_epochs" not in preset:  # This preset's length is a number of steps, whatever the data.
            self.set_defaults(num_train_epochs=1.0)
            self.max_steps: int
            if self.max_steps <= 0:
                self.max_steps = self.step_limit or preset["step_limit"]

    def _check(self) -> None:
        if self.max_length < 2:
            raise ValueError(f"max_length={self.max_length}; a row needs 2 tokens or more")
        self._check_positive("num_train_epochs", *BATCH_SIZES)
        self._check_not_negative(*LEARNING_RATES)
        if self.hub_strategy in ("checkpoint", "all_checkpoints"):
            raise ValueError("that hub_strategy would publish pickled optimizer state; use every_save or end")

    # These three say `not value > 0`, and so on, in order to refuse NaN too.

    def _check_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if not value > 0:
                raise ValueError(f"{name}={value}; use a positive number")

    def _check_not_negative(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if not value >= 0:
                raise ValueError(f"{name}={value}; use 0 or more")

    def _check_shares(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if not 0 <= value <= 1:
                raise ValueError(f"{name}={value}; use a share from 0 to 1")

    def _check_best_metric(self, *known: str) -> None:
        """The first is the default. The Trainer would find a wrong name only at the first evaluation."""
        metric = (self.metric_for_best_model or known[0]).removeprefix("eval_")
        if metric not in known:
            raise ValueError(f"metric_for_best_model={metric!r}; use one of {', '.join(known)}")
        if self.load_best_model_at_end:
            self.metric_for_best_model: str | None = metric
        self.set_defaults(greater_is_better=not metric.endswith(("loss", "perplexity")))


def set_length(args: PathwayArguments, one_pass: Iterable[object]) -> None:
    """Set `args.max_steps`, and turn each "epoch" strategy into a number of steps, since the streams have no end.

    `one_pass` gives the rows of one epoch. No more of them are read than the run will use.
    """
    each_epoch = [event for event in PERIODIC_EVENTS if getattr(args, f"{event}_strategy") == "epoch"]
    if args.max_steps > 0 and not each_epoch:
        return

    most_steps = args.max_steps if args.max_steps > 0 else args.step_limit  # Below 1, there is no limit.
    if most_steps > 0:
        one_pass = itertools.islice(one_pass, most_steps * args.rows_a_step)
    rows = sum(1 for _ in tqdm(one_pass, "Counting rows", unit=" rows", delay=2, disable=args.disable_tqdm))

    if args.max_steps <= 0:
        steps = max(1, math.ceil(rows * args.num_train_epochs / args.rows_a_step))
        args.max_steps = min(steps, most_steps) if most_steps > 0 else steps

    steps_per_epoch = max(1, round(rows / args.rows_a_step))
    for event in each_epoch:
        strategies = type(getattr(args, f"{event}_strategy"))  # Saving has an enumeration of its own.
        setattr(args, f"{event}_strategy", strategies("steps"))
        setattr(args, f"{event}_steps", steps_per_epoch)
