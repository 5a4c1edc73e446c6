"""Induce senses: train the pathway alone, against the text and the frozen backbone (section 3 of the paper).

Shapes: B batch, T tokens, N tokens that have a label, D width.
"""

import copy
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from transformers import EvalPrediction, PreTrainedTokenizerBase, TrainerCallback

from acros.senses.checks import require_senses
from acros.trainer.base import PathwayTrainer, set_length, tokenizer_for
from acros.trainer.blockwise import blockwise_sum
from acros.trainer.collators import IGNORE, collate_rows
from acros.trainer.induction import initialisation
from acros.trainer.induction.arguments import InductionArguments
from acros.trainer.induction.losses import distillation_loss, diversity_loss
from acros.trainer.induction.packing import Row, TokenRows
from acros.trainer.induction.preset_scaling import fit_to_shape
from acros.trainer.losses import clm_loss
from acros_common.data import read_texts
from acros_common.models.batching import context_length
from acros_common.models.losses import position_blocks, sentence_losses
from backbone_acros import Head, head_input

CARD_SETTINGS = (
    *("preset", "max_length", "packing", "learning_rate", "sense_learning_rate", "gate_learning_rate"),
    *("gate_init", "min_gate", "weight_decay", "warmup_steps"),
    *("max_steps", "clm_weight", "distillation_temperature", "diversity_weight", "train_backbone", "bf16", "seed"),
)


class _KeepGateOpen(TrainerCallback):
    def on_optimizer_step(self, args: Any, state: Any, control: Any, model: Any, **kwargs: Any) -> None:
        if args.min_gate is not None:
            model.pathway.gate.data.clamp_(min=args.min_gate)


class InductionTrainer(PathwayTrainer):
    """Trains an ACROS model's pathway on raw text.

    `train_dataset` and `eval_dataset` are anything that `acros.read_texts` takes or returns. Other keywords are the
    Trainer's. Evaluation gives the model's perplexity beside its backbone's.
    """

    kind = "induction"
    args: InductionArguments

    def __init__(
        self,
        model: Any,
        args: InductionArguments | None = None,
        *,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        **kwargs: Any,
    ) -> None:
        args = InductionArguments("acros-induction") if args is None else args
        _check(model, args)
        self.args = args = copy.copy(args)  # Its length and packing are about to follow this model and this text.
        self.processing_class = tokenizer_for(model, processing_class)
        args.max_length = min(args.max_length, context_length(model) or args.max_length)
        args.packing = args.packing and not args.train_backbone and model.can_pack(args.max_length)
        rows = None if train_dataset is None else self._rows(train_dataset)
        if rows is not None:
            set_length(args, rows.one_pass())
        self.teacher = copy.deepcopy(model.backbone).eval().to(args.device) if args.train_backbone else None
        self.teacher_logits_of = model.logits_of if self.teacher is None else Head(self.teacher)
        model.requires_grad_(False)
        (model if args.train_backbone else model.pathway).float().requires_grad_(True)
        super().__init__(
            model,
            args,
            data_collator=collate_rows,
            train_dataset=rows,
            eval_dataset=None if eval_dataset is None else self._eval_rows(eval_dataset),
            processing_class=self.processing_class,
            compute_metrics=_perplexities,
            **kwargs,
        )
        self._start_pathway()
        self.add_callback(_KeepGateOpen())

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Equation 4, as this process's share of the mean over all tokens in the update."""
        args, head_weights = self.args, self.model.get_output_embeddings().parameters()
        output, labelled, labels = self._states(model, inputs)
        base, final = self._teacher_states(output, inputs)[labelled], output.final_states[labelled]  # (N,D)
        clm, distillation = final.new_zeros(2, dtype=torch.float32)

        def prediction_loss(states: Tensor, block: slice) -> Tensor:
            with self.accelerator.autocast():
                logits = self.model.logits_of(states)
                with torch.no_grad():
                    teacher_logits = self.teacher_logits_of(base[block])
            hard = clm_loss(logits, labels[block])
            soft = distillation_loss(logits, teacher_logits, args.distillation_temperature)
            clm.add_(hard.detach())
            distillation.add_(soft.detach())
            return args.clm_weight * hard + (1 - args.clm_weight) * args.distillation_temperature**2 * soft

        senses = output.distinct_senses
        diversity = diversity_loss(senses, output.sense_rows[labelled].bincount(minlength=len(senses)))
        loss = blockwise_sum(prediction_loss, final, position_blocks(self.model, final), head_weights)
        loss = loss + args.diversity_weight * diversity
        self.record(
            len(labels),
            clm_loss=clm,
            distillation_loss=distillation,
            diversity_loss=diversity,
            contribution_ratio=((final - base).norm(dim=-1) / base.norm(dim=-1)).sum(),
        )
        loss = loss / (len(labels) if num_items_in_batch is None else num_items_in_batch / args.world_size)
        return (loss, output) if return_outputs else loss

    @torch.no_grad()
    def prediction_step(self, model: nn.Module, inputs: dict[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        """For each row: the summed losses of the model and of its backbone, and the count of labels."""
        inputs = self._prepare_inputs(inputs)
        output, labelled, _ = self._states(model, inputs)
        labels = inputs["labels"]
        scored = labels != IGNORE
        ours = sentence_losses(self.model.logits_of, output.final_states, labels, scored)
        teachers = sentence_losses(self.teacher_logits_of, self._teacher_states(output, inputs), labels, scored)
        sums = torch.stack([torch.stack(both, 1).sum(0) for both in zip(ours, teachers, strict=True)])
        counts = labelled.sum(1)
        return sums[:, 0].sum() / counts.sum(), sums, counts

    def evaluate(self, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        return super().evaluate(None if eval_dataset is None else self._eval_rows(eval_dataset), *args, **kwargs)

    def run_settings(self) -> dict[str, Any]:
        return {
            "data": str(self.train_dataset.texts),
            "sense_init": self.started_from,
            "rows_a_step": self.args.rows_a_step,
            "backbone_dtype": str(self.model.backbone.dtype).removeprefix("torch."),
            **{name: getattr(self.args, name) for name in CARD_SETTINGS},
        }

    def _start_pathway(self) -> None:
        """Apply `sense_init` and `gate_init`, unless the pathway has been trained or is a Backpack's."""
        model, args = self.model, self.args
        if model.config.training_runs or model.pathway.gate != 0:
            new_backpack = model.config.output_mode == "backpack" and not model.config.training_runs
            self.started_from = "random" if new_backpack else "the given weights"
            return
        self.started_from = args.sense_init
        if args.sense_init == "embeddings" and (reason := initialisation.obstacle(model)):
            warnings.warn(f"the senses start at random, not from the embeddings: {reason}", stacklevel=3)
            self.started_from = "random"
        if self.started_from == "embeddings":
            initialisation.start_from_embeddings(model, self.processing_class, args.seed)
            if args.preset == "quick":
                fit_to_shape(model, self.processing_class, args)
        nn.init.constant_(model.pathway.gate, args.gate_init)

    def _states(self, model: nn.Module, inputs: dict[str, Tensor]) -> tuple[Any, Tensor, Tensor]:
        """One pass for teacher and student, without logits: the output, where labels are (B,T), and those (N,)."""
        inputs = dict(inputs)
        labels = nn.functional.pad(inputs.pop("labels")[:, 1:], (0, 1), value=IGNORE)
        output = model(**inputs, use_cache=False, output_states=True, logits_to_keep=labels.new_empty(0))
        return output, labels != IGNORE, labels[labels != IGNORE]

    def _teacher_states(self, output: Any, inputs: dict[str, Tensor]) -> Tensor:
        if self.teacher is None:
            return output.base_states
        return head_input(self.teacher, input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"])

    def _rows(self, source: Any) -> TokenRows:
        args = self.args
        seed = args.seed if args.data_seed is None else args.data_seed
        return TokenRows(read_texts(source), self.processing_class, args.max_length, args.packing, seed)

    def _eval_rows(self, source: Any) -> list[Row]:
        rows, tokens = [], 0
        for row in self._rows(source).one_pass():
            rows.append(row)
            if (tokens := tokens + sum(map(len, row))) >= self.args.max_eval_tokens:
                break
        if not rows:
            raise ValueError("the held-out text has no document of two tokens or more; give longer texts")
        return rows


def _check(model: Any, args: Any) -> None:
    require_senses(model, "wrap it with AcrosForCausalLM.from_backbone")
    if hasattr(model, "peft_config"):
        raise ValueError("a PEFT model would save its adapter and not the pathway; merge it with merge_and_unload()")
    if not isinstance(args, InductionArguments):
        raise TypeError(f"args is a {type(args).__name__}; use InductionArguments")
    if args.train_backbone and model.config.output_mode != "backpack":
        raise ValueError("ACROS keeps its backbone frozen; train_backbone is for output_mode='backpack'")


def _perplexities(prediction: EvalPrediction) -> dict[str, float]:
    tokens = int(prediction.label_ids.sum())
    ours, backbone = torch.from_numpy(prediction.predictions).double().sum(0).div(tokens).exp().tolist()
    return {"perplexity": ours, "backbone_perplexity": backbone, "tokens": tokens}
