"""The course of a run, which both trainers share: start or resume, train, evaluate, and save with a record of it.

A loss or gradient that is not finite stops the run, before it reaches the weights or a checkpoint.
"""

import math
import os
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim import Optimizer
from transformers import (
    PrinterCallback,
    ProgressCallback,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.trainer_utils import TrainOutput

from acros.trainer.arguments import PathwayArguments
from acros.trainer.checkpoints import (
    STATE_FILE,
    RunRecord,
    checkpoint_folders,
    find_damage,
    last_whole_checkpoint,
    read_record,
    saved_config,
    step_of,
)
from acros.trainer.output_folder import replaced_checkpoints, sole_trainer_in
from acros.trainer.resuming import (
    check_length,
    check_same_record,
    check_same_run,
    check_unrecorded_run,
    environment,
    restore_defaults,
    trainer_settings,
)
from acros.trainer.saving import SafeSaving
from acros_common.fingerprints import digest_of, tokenizer_digest, weights_digest
from acros_common.json_types import JsonObject
from modeling_acros import AcrosForCausalLM

#: A file, a Hub dataset's id, or the items themselves.
TrainingData = str | os.PathLike[str] | Iterable[object]

TIMING_SUFFIXES = ("runtime", "per_second", "time", "epoch")


class PathwayTrainer(SafeSaving):
    """A `Trainer` of ACROS models. A subclass adds its data, `compute_loss` and `run_settings`.

    Attributes:
        kind: What the model card calls such a run.
        results: The figures on `eval_dataset`. Empty if the weights have changed since it was last evaluated.
    """

    kind: str

    def __init__(self, model: AcrosForCausalLM, args: PathwayArguments, **kwargs: Any) -> None:
        if not args.save_backbone and not hasattr(model, "peft_config"):
            _check_backbone_can_be_named(model, args.output_dir)
        super().__init__(model, args, **kwargs)
        self.add_callback(_RequireFiniteGradients())
        if args.logging_strategy == "no":  # The Trainer would still print its last logs.
            self.remove_callback(PrinterCallback)
            if self.pop_callback(ProgressCallback):
                self.add_callback(_ProgressAlone())
        model.tokenizer = self.processing_class
        self.results: dict[str, float] = {}
        self._earlier_runs = list(model.config.training_runs)
        self._best_step: int | None = None  # Set if the run went back to its best checkpoint.
        self._loss_terms = _RunningMeans()

    def run_settings(self) -> JsonObject:
        """Return the settings that the model card lists, and that a resumed run must keep."""
        raise NotImplementedError

    def run_results(self) -> JsonObject:
        """Return the figures that the model card lists: the steps taken, the gate, and the last evaluation's."""
        steps = self.state.global_step if self._best_step is None else self._best_step
        return {"steps": steps, "gate": self.model.pathway.gate.item(), **self.results}

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> TrainOutput:
        """Train, evaluate, and save the model, with the run's settings and results in its card.

        Args:
            resume_from_checkpoint: A checkpoint's folder, or "last" or True for the newest in `output_dir`. By
                default, what the arguments say.
            **kwargs: As for `Trainer.train`.
        """
        checkpoint = self.args.starting_checkpoint(resume_from_checkpoint)
        self._best_step = None
        with sole_trainer_in(self.args.output_dir) if self.args.should_save else nullcontext():
            self.accelerator.wait_for_everyone()
            if checkpoint is None:
                self._overwrite(replaced_checkpoints(self.args.output_dir, None))  # At once, since a kill may come.
                self._record = self._new_record()
            else:
                self._take_up_run(checkpoint)
                self._overwrite(replaced_checkpoints(self.args.output_dir, checkpoint))
            self._prepare_run(checkpoint)
            output = self._take_steps(checkpoint, **kwargs)
            self._finish_run()
        return output

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save as the Trainer does. With `overwrite_output_dir`, an untrained model replaces the folder's run."""
        is_before_training = output_dir is None and not _internal_call and not self.state.global_step
        if is_before_training and self.args.overwrite_output_dir:
            self._overwrite(checkpoint_folders(self.args.output_dir))
        super().save_model(output_dir, _internal_call)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Optimizer:
        """Return the Trainer's optimizer, in which the sense network and the gate have their own learning rates.

        An optimizer that the caller gave is left as it is.
        """
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        if is_new:
            pathway = self.model.pathway
            _split_groups(optimizer, self._sense_parameters(), lr=self.args.sense_learning_rate)
            _split_groups(optimizer, {pathway.gate}, lr=self.args.gate_learning_rate, weight_decay=0.0)
        return optimizer

    def training_step(
        self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Tensor | int | None = None
    ) -> Tensor:
        """Run one batch forward and backward, and return its loss. Raises if any process's loss is not finite."""
        self.results = {}  # They describe weights that are about to change.
        loss = super().training_step(model, inputs, num_items_in_batch)
        total = self.accelerator.reduce(loss)
        if not total.isfinite():
            raise _divergence_error("loss", self.args, self.state)
        return loss

    def evaluate(self, eval_dataset: TrainingData | None = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        """Return the Trainer's metrics. Those of the trainer's own `eval_dataset` are also kept in `results`."""
        metrics = super().evaluate(eval_dataset, *args, **kwargs)
        if eval_dataset is None:
            self.results = {name: value for name, value in metrics.items() if not name.endswith(TIMING_SUFFIXES)}
        return metrics

    def record(self, count: int, **sums: Tensor) -> None:
        """Add terms, each summed over `count` items, to the means in the next log."""
        self._loss_terms.add(count, sums)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Log as the Trainer does, with the gate and the recorded terms' means beside each training loss."""
        if "loss" in logs and self._loss_terms.sums:
            logs.update(self._loss_terms.over_all_processes(self.accelerator))
            logs["gate"] = self.model.pathway.gate.item()
            self._loss_terms = _RunningMeans()
        super().log(logs, start_time)

    def _sense_parameters(self) -> set[nn.Parameter]:
        """Those that `sense_learning_rate` is for."""
        return set(self.model.pathway.sense_network.parameters())

    def _move_model_to_device(self, model: nn.Module, device: torch.device) -> None:
        if len(getattr(model, "hf_device_map", None) or ()) <= 1:  # A model that is spread or offloaded stays so.
            super()._move_model_to_device(model, device)

    def _labels_per_process(self, in_batch: int, in_update: Tensor | int | None) -> Tensor | float:
        """What to divide a summed loss by, so that DDP's mean over processes gives the mean per token."""
        if in_update is None:
            return in_batch
        return in_update / self.args.world_size

    def _arguments_named(self, names: Iterable[str]) -> JsonObject:
        return {name: getattr(self.args, name) for name in names}

    def _prepare_run(self, checkpoint: str | None) -> None:
        """Do what comes before the first step, once the folder is this run's and its checkpoint is accepted."""

    def _data_limit(self) -> int | None:
        """How many characters of the training data a new run fingerprints, if not all."""
        return None

    def _fingerprints(self, data_limit: int | None) -> dict[str, str]:
        """A digest of each input that a checkpoint does not hold. A subclass adds its data."""
        fingerprints = {"tokenizer": tokenizer_digest(self.processing_class)}
        if hasattr(self.model, "peft_config") or not self.args.save_backbone:
            frozen = [weight for weight in self.model.parameters() if not weight.requires_grad]
            fingerprints["base model's weights"] = weights_digest(frozen)
        if self.args.load_best_model_at_end:
            fingerprints["held-out data"] = digest_of(self.eval_dataset or ())
        return fingerprints

    def _recorded_settings(self) -> JsonObject:
        """Those that change the weights, and are not among the `run_settings`."""
        return {**trainer_settings(self.args), "backbone_dtype": str(self.model.backbone.dtype).removeprefix("torch.")}

    def _record_with(self, data_limit: int | None) -> RunRecord:
        return RunRecord(self._recorded_settings(), self._fingerprints(data_limit), data_limit, environment(self.args))

    def _new_record(self) -> RunRecord | None:
        return None if self.train_dataset is None else self._record_with(self._data_limit())

    def _take_up_run(self, checkpoint: str) -> None:
        if self.train_dataset is None:
            raise ValueError(f"there is no data to resume {checkpoint} on; pass the run's own train_dataset")
        if self.args.ignore_data_skip:
            raise ValueError("with ignore_data_skip, a resumed run would read its first rows again; drop it")
        restore_defaults(self.args, checkpoint)
        check_same_run(checkpoint, self.model.config, self.run_settings())
        recorded = read_record(checkpoint)
        if recorded is None:
            check_unrecorded_run(checkpoint, self.args)
            self._record = self._new_record()
        else:
            self._record = self._record_with(recorded.data_limit)
            check_same_record(checkpoint, recorded, self._record)
        check_length(checkpoint, self.args.max_steps, is_recorded=recorded is not None)

        self.state = TrainerState.load_from_json(str(Path(checkpoint, STATE_FILE)))
        if self.args.load_best_model_at_end and self.state.best_model_checkpoint:
            _check_best_is_intact(self.state.best_model_checkpoint)
        self._earlier_runs = saved_config(checkpoint).get("training_runs", [])[:-1]

    def _take_steps(self, checkpoint: str | None, **kwargs: Any) -> TrainOutput:
        if checkpoint and self.state.global_step == self.args.max_steps:  # Killed while finishing; no step is left.
            self._load_from_checkpoint(checkpoint)
            if self.args.load_best_model_at_end and self.state.best_model_checkpoint:
                self._load_best_model()
            output = TrainOutput(self.state.global_step, math.nan, {})
        else:
            output = super().train(checkpoint, **kwargs)
        if self.args.load_best_model_at_end and self.state.best_model_checkpoint:
            self.results = {}  # They describe the last weights, not the best.
            self._best_step = step_of(self.state.best_model_checkpoint)
        return output

    def _finish_run(self) -> None:
        if self.eval_dataset is not None and not self.results:
            self.evaluate()
        self.model.eval()
        self.save_model(_internal_call=True)
        self.save_state()
        self._drop_overwritten_checkpoints()
        if self.args.push_to_hub:
            self.push_to_hub(commit_message="Model save", revision=self.args.hub_revision)

    def _run_for_card(self) -> JsonObject:
        return {"kind": self.kind, "settings": self.run_settings(), "results": self.run_results()}

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        if self.args.should_save and self.state.global_step:
            self.model.config.training_runs = [*self._earlier_runs, self._run_for_card()]
            self.model.card = None  # It is written anew, with this run.
        super()._save(output_dir, state_dict)


def _check_backbone_can_be_named(model: AcrosForCausalLM, output_dir: str) -> None:
    """Now, and not at the first save."""
    if any(parameter.requires_grad for parameter in model.backbone.parameters()):
        raise ValueError("this run trains the backbone, so it must save it; drop --save_backbone false")
    model.backbone_reference().location.check_is_not(output_dir)


def _check_best_is_intact(best: str) -> None:
    damage = find_damage(best)
    if damage is not None:
        raise FileNotFoundError(f"the run may end on its best checkpoint, but {damage}; restore that file")


def _split_groups(optimizer: Optimizer, members: set[nn.Parameter], **settings: float) -> None:
    """Move `members` out of their parameter groups, into new ones that differ from those only in `settings`."""
    for group in list(optimizer.param_groups):
        moved = [parameter for parameter in group["params"] if parameter in members]
        if moved:
            group["params"] = [parameter for parameter in group["params"] if parameter not in members]
            optimizer.add_param_group({**group, **settings, "params": moved})


class _RunningMeans:
    """Sums of named terms over a count of items. They stay on their device until the means are taken."""

    def __init__(self) -> None:
        self.count = 0
        self.sums: dict[str, Tensor] = {}

    def add(self, count: int, sums: dict[str, Tensor]) -> None:
        """Add terms, each summed over `count` items."""
        self.count += count
        for name, value in sums.items():
            self.sums[name] = value.detach() + self.sums.get(name, 0)

    def over_all_processes(self, accelerator: Accelerator) -> dict[str, float]:
        """Return each term's mean per item. Every process must call this."""
        own = [float(self.count)] + [float(value) for value in self.sums.values()]
        count, *totals = accelerator.reduce(torch.tensor(own, device=accelerator.device)).tolist()
        return {name: total / count for name, total in zip(self.sums, totals, strict=True)}


def _divergence_error(quantity: str, args: TrainingArguments, state: TrainerState) -> FloatingPointError:
    """Return the error for a `quantity` that is not finite in the current step. It names the last good checkpoint."""
    step = state.global_step + 1
    last = last_whole_checkpoint(args.output_dir)
    kept = f"the last good checkpoint is {last}" if last else "no checkpoint had been saved"
    return FloatingPointError(
        f"the {quantity} is not finite at step {step}; {kept}. Lower learning_rate, or use float32"
    )


class _ProgressAlone(ProgressCallback):
    """The Trainer's progress bar, without its logs."""

    def on_log(self, *args: Any, **kwargs: Any) -> None:
        """Print nothing."""


class _RequireFiniteGradients(TrainerCallback):
    """Raises before an optimizer step whose gradient is not finite."""

    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: nn.Module, **kwargs: Any
    ) -> None:
        if args.fp16:  # There the gradient scaler overflows by design, and skips the step itself.
            return
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        if not norm.isfinite():
            raise _divergence_error("gradient", args, state)
