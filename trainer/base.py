"""What a trainer of ACROS models does beside its loss: guard the run, log its terms, and publish no pickle."""

import itertools
import json
import math
import shutil
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import HfApi
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import Trainer, TrainerCallback, TrainerState
from transformers.trainer_utils import TrainOutput

from acros.adapters import ADAPTER_FILES, MODEL_FILES, save_adapter
from acros.trainer.arguments import RATES
from acros.trainer.checkpoints import (
    check_same_run,
    checkpoint_folders,
    last_whole_checkpoint,
    rewriting_checkpoint,
    saved_config,
    saved_run,
)
from acros_common.atomic import replacing
from saving_acros import SCRATCH_PREFIX, pushing, replacing_files

UNPUBLISHED = ["*.pt", "*.pth", "*.bin", "*checkpoint-*", f"{SCRATCH_PREFIX}*", "runs/*"]
# What a run used if its settings lack the name.
UNRECORDED = {"lm_weight": 1.0, "min_gate": None, "guide_weight": 0.0, "source_lm_weight": 0.0, "predict_end": False}


def non_finite(what: str, step: int, output_dir: str) -> FloatingPointError:
    last = last_whole_checkpoint(output_dir)
    kept = f"the last good checkpoint is {last}" if last else "no checkpoint had been saved"
    return FloatingPointError(f"the {what} is not finite at step {step}; {kept}. Lower learning_rate, or use float32")


def tokenizer_for(model: Any, given: Any) -> Any:
    if given is None and model.tokenizer is None:
        raise ValueError("the model came without a tokenizer; pass one as processing_class")
    return model.tokenizer if given is None else given


def set_length(args: Any, one_pass: Iterable[Any]) -> None:
    """Turn epochs into steps, since the stream has no end. No more of the rows are read than the run will use."""
    by_epoch = [name for name in ("eval", "save", "logging") if getattr(args, f"{name}_strategy") == "epoch"]
    if args.max_steps > 0 and not by_epoch:
        return
    limit = next((steps for steps in (args.max_steps, args.step_limit) if steps > 0), None)
    rows = itertools.islice(one_pass, limit and limit * args.rows_a_step)
    count = sum(1 for _ in tqdm(rows, "Counting rows", unit=" rows", delay=2, disable=args.disable_tqdm))
    if args.max_steps <= 0:
        steps = max(1, math.ceil(count * args.num_train_epochs / args.rows_a_step))
        args.max_steps = min(steps, limit or steps)
    for name in by_epoch:
        strategy = type(getattr(args, f"{name}_strategy"))
        setattr(args, f"{name}_strategy", strategy("steps"))
        setattr(args, f"{name}_steps", max(1, round(count / args.rows_a_step)))


class _FiniteGradients(TrainerCallback):
    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, model: nn.Module, **kwargs: Any) -> None:
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        # Under fp16 the gradient scaler overflows by design, and skips the step itself.
        if not args.fp16 and not nn.utils.get_total_norm(gradients).isfinite():
            raise non_finite("gradient", state.global_step + 1, args.output_dir)


class PathwayTrainer(Trainer):
    """`train()` ends by evaluating and saving the model, with the run's settings and results in its card."""

    kind: str

    def __init__(self, model: Any, args: Any, **kwargs: Any) -> None:
        super().__init__(model, args, **kwargs)
        self.add_callback(_FiniteGradients())
        model.tokenizer = self.processing_class
        self.results: dict[str, float] = {}
        self._earlier_runs = list(model.config.training_runs)
        self._kept_step: int | None = None
        self._replaced: list[Path] = []
        self._sums: Counter[str] = Counter()

    def run_settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def run_results(self) -> dict[str, Any]:
        steps = self._kept_step or self.state.global_step
        return {"steps": steps, "gate": self.model.pathway.gate.item(), **self.results}

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> TrainOutput:
        start, self._kept_step = self.args.starting_checkpoint(resume_from_checkpoint), None
        self.accelerator.wait_for_everyone()
        if start is None:
            self._replaced = checkpoint_folders(self.args.output_dir)
        else:
            # A run keeps what it began with, even if a later release has changed the preset.
            for name, value in {**UNRECORDED, **saved_run(start)["settings"]}.items():
                if name in (*RATES, *UNRECORDED) and name in self.args.from_preset:
                    setattr(self.args, name, value)
            check_same_run(start, self.model.config, self.run_settings())
            self.state = TrainerState.load_from_json(str(Path(start, "trainer_state.json")))
            self._earlier_runs = saved_config(start).get("training_runs", [])[:-1]
        if start and self.state.global_step == self.args.max_steps:  # Killed while finishing; no step is left.
            self._load_from_checkpoint(start)
            output = TrainOutput(self.state.global_step, math.nan, {})
        else:
            output = super().train(start, **kwargs)
            if self.args.load_best_model_at_end and self.state.best_model_checkpoint:
                self.results, self._kept_step = {}, int(self.state.best_model_checkpoint.rpartition("-")[2])
        if self.eval_dataset is not None and not self.results:
            self.evaluate()
        self.model.eval()
        self.save_model(_internal_call=True)
        self.save_state()
        self._drop_replaced()
        if self.args.push_to_hub:
            self.push_to_hub(commit_message="Model save", revision=self.args.hub_revision)
        return output

    def create_optimizer(self, *args: Any, **kwargs: Any) -> torch.optim.Optimizer:
        ours = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        if ours:
            pathway = self.model.pathway
            own_settings = [
                (set(pathway.sense_network.parameters()), {"lr": self.args.sense_learning_rate}),
                ({pathway.gate}, {"lr": self.args.gate_learning_rate, "weight_decay": 0.0}),
            ]
            for (members, settings), group in itertools.product(own_settings, list(optimizer.param_groups)):
                if moved := [parameter for parameter in group["params"] if parameter in members]:
                    group["params"] = [parameter for parameter in group["params"] if parameter not in members]
                    optimizer.add_param_group({**group, **settings, "params": moved})
        return optimizer

    def training_step(self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Any = None) -> Tensor:
        self.results = {}  # They describe weights that are about to change.
        loss = super().training_step(model, inputs, num_items_in_batch)
        if not self.accelerator.reduce(loss).isfinite():
            raise non_finite("loss", self.state.global_step + 1, self.args.output_dir)
        return loss

    def evaluate(self, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        metrics = super().evaluate(eval_dataset, *args, **kwargs)
        if eval_dataset is None:
            timings = ("runtime", "per_second", "time", "epoch")
            self.results = {name: value for name, value in metrics.items() if not name.endswith(timings)}
        return metrics

    def record(self, count: int, **sums: Tensor) -> None:
        """Add terms, each summed over `count` items, to the means in the next log."""
        self._sums.update({"count": count, **{name: value.detach() for name, value in sums.items()}})

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs and self._sums:
            sums = torch.tensor([float(value) for value in self._sums.values()], device=self.args.device)
            count, *totals = self.accelerator.reduce(sums).tolist()
            logs.update({name: total / count for name, total in zip(list(self._sums)[1:], totals, strict=True)})
            logs["gate"] = self.model.pathway.gate.item()
            self._sums.clear()
        super().log(logs, start_time)

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        with rewriting_checkpoint(folder) if self.args.should_save else nullcontext():
            self.accelerator.wait_for_everyone()
            super()._save_checkpoint(*args, **kwargs)
        self._drop_replaced(but=folder)

    def _drop_replaced(self, but: Path | None = None) -> None:
        """An overwritten run's checkpoints go once something whole has been saved in their place."""
        while self._replaced and self.args.should_save:
            if (folder := self._replaced.pop()) != but and folder.exists():
                shutil.rmtree(folder)

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Tensor] | None = None) -> None:
        if not self.args.should_save:
            return
        if self.state.global_step:
            run = {"kind": self.kind, "settings": self.run_settings(), "results": self.run_results()}
            self.model.config.training_runs, self.model.card = [*self._earlier_runs, run], None
        folder, is_adapter = Path(output_dir or self.args.output_dir), hasattr(self.model, "peft_config")
        with replacing_files(folder) as scratch:
            self.processing_class.save_pretrained(scratch)
            (scratch / "training_args.json").write_text(json.dumps(self.args.to_dict(), indent=2), encoding="utf-8")
            if is_adapter:
                save_adapter(self.model, folder, state_dict)
            else:
                self.model.save_pretrained(folder, state_dict=state_dict)
        # An overwritten run of the other kind would be loaded in this one's place.
        for stale in [path for name in (MODEL_FILES if is_adapter else ADAPTER_FILES) for path in folder.glob(name)]:
            stale.unlink()

    def save_state(self) -> None:
        if self.is_world_process_zero():
            with replacing(Path(self.args.output_dir, "trainer_state.json")) as scratch:
                self.state.save_to_json(str(scratch))

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """Every save writes the model's own card, which the Trainer's generic one must not replace."""

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        repo, folder = self.hub_model_id or self.args.hub_model_id or "the Hub", self.args.output_dir
        skipped = " ".join(f"--exclude '{pattern}'" for pattern in UNPUBLISHED)
        with pushing(repo, f"the run stays in {folder}, which `hf upload {repo} '{folder}' {skipped}` also sends"):
            for scratch in Path(folder).glob(f"{SCRATCH_PREFIX}*") if self.args.should_save else ():
                shutil.rmtree(scratch)  # Left by a killed save, and not to be published.
            return super().push_to_hub(*args, **kwargs)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        # The Trainer's own version uploads pickled arguments, and leaves out the code files.
        if not self.is_world_process_zero() or self.args.hub_strategy == "end":
            return
        try:
            with pushing(self.hub_model_id, "the run goes on, and tries again at its next save"):
                HfApi(token=self.args.hub_token).upload_folder(
                    repo_id=self.hub_model_id,
                    folder_path=checkpoint_folder,
                    commit_message=f"Training in progress, step {self.state.global_step}",
                    revision=self.args.hub_revision,
                    ignore_patterns=UNPUBLISHED,
                )
        except OSError as error:
            warnings.warn(str(error), stacklevel=2)
