"""Induce senses: train the pathway alone, against the text and the frozen backbone (section 3 of the paper).

Each loss is one equation, as a sum over tokens, and `compute_loss` adds them up. Our preset `meanings` adds one,
which teaches the pathway's reader what follow-up prompts know.

Shapes: B batch, T tokens, N tokens that have a label, U distinct tokens, K senses, D width, V vocabulary, n words,
d the width of the embeddings.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import EvalPrediction, PreTrainedTokenizerBase, TrainerCallback, TrainerControl, TrainerState
from transformers.trainer_utils import TrainOutput

from acros.senses.checks import has_dictionary, has_reader, reader_of, require_senses, tokenizer_for
from acros.senses.sense_reader import mean_over_pairs, sense_cosines
from acros.trainer.arguments import set_length
from acros.trainer.base import PathwayTrainer, TrainingData
from acros.trainer.checkpoints import read_record
from acros.trainer.induction.arguments import InductionArguments
from acros.trainer.induction.initialisation import start_pathway
from acros.trainer.induction.meanings import Labeller, PassageRows
from acros.trainer.induction.packing import CheckedRows, PackedRow, collate_rows
from acros.trainer.induction.text_fingerprint import StreamFingerprint, is_stream, text_digest, text_limit
from acros.trainer.next_token import IGNORE, clm_loss, next_token_labels, sum_through_head
from acros.trainer.resuming import changed_input
from acros.trainer.teacher import StateCache, Teacher, distillation_loss
from acros_common.data import read_texts
from acros_common.fingerprints import weights_digest
from acros_common.json_types import JsonObject
from acros_common.models.batching import context_length
from acros_common.models.losses import sentence_losses
from modeling_acros import AcrosForCausalLM, AcrosOutput
from origin_acros import is_quantized

CARD_SETTINGS = (
    "preset",
    "max_length",
    "packing",
    "learning_rate",
    "sense_learning_rate",
    "gate_learning_rate",
    "gate_init",
    "min_gate",
    "weight_decay",
    "warmup_steps",
    "max_steps",
    "clm_weight",
    "distillation_temperature",
    "diversity_weight",
    "train_backbone",
    "bf16",
    "seed",
)


def diversity_loss(senses: Tensor, counts: Tensor) -> Tensor:
    """Return Equation 7: the mean squared cosine between two of a token's `senses` (N,K,D).

    Each distinct token is given once, and `counts` (N,) says how often it occurs.
    """
    squared_cosines = sense_cosines(senses).square()
    return (mean_over_pairs(squared_cosines) * counts).sum()


def meaning_loss(meanings: Tensor, prompted: Tensor) -> Tensor:
    """Return our loss: the squared distance from the reader's `meanings` of words to the `prompted` ones, (n,d)."""
    return (meanings.float() - prompted.to(meanings.device)).square().sum()


@dataclass
class _LabelledTokens:
    """What one pass over a batch gives for the N tokens that have a next token to predict."""

    output: AcrosOutput  # of the whole batch
    mask: Tensor  # (B,T), true at those tokens
    labels: Tensor  # (N,)
    teacher_states: Tensor  # (N,D), the paper's B
    student_states: Tensor  # (N,D), the paper's H

    @property
    def senses(self) -> Tensor:
        """Those of the batch's distinct tokens: (U,K,D)."""
        return self.output["distinct_senses"]

    def counts(self) -> Tensor:
        """How often each distinct token is among the N: (U,)."""
        return self.output["sense_rows"][self.mask].bincount(minlength=len(self.senses))

    def contribution_ratios(self) -> Tensor:
        """The length of what the pathway adds to each state, over that state's own: (N,)."""
        added = self.student_states - self.teacher_states
        return added.norm(dim=-1) / self.teacher_states.norm(dim=-1)


class InductionTrainer(PathwayTrainer):
    """Trains an ACROS model's pathway on raw text.

    Args:
        model: An ACROS model, new or trained. It is changed in place.
        args: The settings; by default the `quick` preset. The trainer keeps a copy, fitted to the model and the text.
        train_dataset: Anything that `acros.read_texts` takes or returns. A dictionary needs none: without it, `train`
            only evaluates and saves.
        eval_dataset: Held-out text, likewise. Evaluation gives the model's perplexity beside its backbone's.
        processing_class: The tokenizer; by default the one that came with the model.
        **kwargs: As for Transformers' `Trainer`.

    Example:
        >>> model = acros.AcrosForCausalLM.from_backbone("HuggingFaceTB/SmolLM2-135M")
        >>> args = InductionArguments("runs/mine")
        >>> trainer = InductionTrainer(model, args, train_dataset="corpus.txt", eval_dataset="held-out.txt")
        >>> trainer.train()
        >>> trainer.results["eval_perplexity"]
    """

    kind = "induction"
    args: InductionArguments

    def __init__(
        self,
        model: AcrosForCausalLM,
        args: InductionArguments | None = None,
        *,
        train_dataset: TrainingData | None = None,
        eval_dataset: TrainingData | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        **kwargs: Any,
    ) -> None:
        if args is None:
            args = InductionArguments("acros-induction")
        _check_can_train(model, args)
        self.processing_class = tokenizer_for(model, processing_class)

        args = copy.copy(args)  # Its length and packing are about to follow this model and this text.
        args.fit_to_context(context_length(model))
        args.packing = args.packing and not args.train_backbone and model.can_pack(args.max_length)
        self.args = args
        rows = None
        if train_dataset is not None:
            rows = self._token_rows(train_dataset)
            set_length(args, rows.one_pass())

        self.teacher = Teacher(model, args.train_backbone, args.device)
        model.requires_grad_(False)
        trained_part = model if args.train_backbone else model.pathway
        trained_part.float().requires_grad_(True)
        if has_reader(model):
            reader_of(model.pathway).requires_grad_(args.preset == "meanings")

        super().__init__(
            model,
            args,
            data_collator=collate_rows,
            train_dataset=rows,
            eval_dataset=self._held_out_rows(eval_dataset),
            processing_class=self.processing_class,
            compute_metrics=_figures,
            **kwargs,
        )
        self.started_from = start_pathway(self.model, self.processing_class, self.args)
        self._labeller = Labeller(self.model, self.processing_class) if args.preset == "meanings" else None
        self.add_callback(_KeepGateOpen())
        self._state_cache: StateCache | None = None
        self._stream_fingerprint: StreamFingerprint | None = None

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor | tuple[Tensor, AcrosOutput]:
        """Return Equation 4, `alpha * CLM + (1 - alpha) * tau^2 * KD + lambda * diversity`, as a mean per token.

        With `num_items_in_batch`, the count of labels in the whole update, it is this batch's share of their mean.
        """
        alpha = self.args.clm_weight
        tau = self.args.distillation_temperature
        tokens = self._read(model, inputs)
        clm_sum = tokens.labels.new_zeros((), dtype=torch.float32)  # These two are only for the logs.
        distillation_sum = torch.zeros_like(clm_sum)

        def prediction_loss(states: Tensor, block: slice) -> Tensor:
            logits, teacher_logits = self._logits(states, tokens.teacher_states[block])  # Equation 3
            clm = clm_loss(logits, tokens.labels[block])  # Equation 6
            distillation = distillation_loss(logits, teacher_logits, tau)  # Equation 5
            clm_sum.add_(clm.detach())
            distillation_sum.add_(distillation.detach())
            return alpha * clm + (1 - alpha) * tau**2 * distillation

        diversity = diversity_loss(tokens.senses, tokens.counts())  # Equation 7
        prediction = sum_through_head(self.model, prediction_loss, tokens.student_states)
        loss = prediction + self.args.diversity_weight * diversity  # Equation 4
        ours = {}
        if self._labeller is not None:
            words = self._labeller(inputs)
            ours["meaning_loss"] = meaning_loss(tokens.output["meanings"][words.rows, words.positions], words.meanings)
            loss = loss + self.args.meaning_weight * ours["meaning_loss"]

        self.record(
            len(tokens.labels),
            clm_loss=clm_sum,
            distillation_loss=distillation_sum,
            diversity_loss=diversity,
            contribution_ratio=tokens.contribution_ratios().sum(),
            **ours,
        )
        loss = loss / self._labels_per_process(len(tokens.labels), num_items_in_batch)
        return (loss, tokens.output) if return_outputs else loss

    def evaluate(self, eval_dataset: TrainingData | None = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        """Return the loss and the perplexity on held-out text, with the backbone's perplexity and the count of tokens.

        `eval_dataset` is anything that `acros.read_texts` takes; by default the trainer's own.
        """
        return super().evaluate(self._held_out_rows(eval_dataset), *args, **kwargs)

    @torch.no_grad()
    def prediction_step(
        self, model: nn.Module, inputs: dict[str, Tensor], *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mean loss; each row's summed loss under the model and the teacher (B,2); and its labels' count.

        A run that trains a reader has three more columns: see `_agreement`.
        """
        inputs = self._prepare_inputs(inputs)
        output = self._forward(model, inputs)
        labels = inputs["labels"].to(output["final_states"].device)
        scored = labels != IGNORE
        student = sentence_losses(self.model.logits_of, output["final_states"], labels, scored)
        teacher = sentence_losses(self.teacher.logits_of, self.teacher.states(inputs, output), labels, scored)

        row_sums = torch.stack([torch.stack(both, 1).sum(0) for both in zip(student, teacher, strict=True)])
        counts = scored[:, 1:].sum(1)
        mean_loss = row_sums[:, 0].sum() / counts.sum()
        if self._labeller is not None:
            row_sums = torch.cat([row_sums, self._agreement(self._labeller, inputs, output).to(row_sums)], dim=1)
        return mean_loss, row_sums, counts

    def _agreement(self, labeller: Labeller, inputs: dict[str, Tensor], output: AcrosOutput) -> Tensor:
        """Return sums over each row's words, (B,3): of 1, of the cosine with the prompts, and of the same top sense."""
        rows, positions, prompted = labeller(inputs)
        atoms = reader_of(self.model.pathway).atoms
        cosines = F.cosine_similarity(output["meanings"][rows, positions].to(atoms), prompted.to(atoms))
        is_same = output["sense_atoms"][rows, positions, 0] == (prompted.to(atoms) @ atoms.T).argmax(-1)
        by_word = torch.stack([torch.ones_like(cosines), cosines, is_same.to(cosines)], dim=1)
        row_of_word = torch.tensor(rows, dtype=torch.long, device=atoms.device)
        return by_word.new_zeros(len(inputs["labels"]), 3).index_add_(0, row_of_word, by_word)

    def run_settings(self) -> JsonObject:
        """Return the settings that the model card lists, and that a resumed run must keep."""
        return {
            "data": None if self.train_dataset is None else str(self.train_dataset.texts),
            "sense_init": self.started_from,
            "rows_a_step": self.args.rows_a_step,
            "backbone_dtype": str(self.model.backbone.dtype).removeprefix("torch."),
            **self._arguments_named(CARD_SETTINGS),
            **self._arguments_named(["meaning_weight"] if self._labeller else []),
        }

    def _prepare_run(self, checkpoint: str | None) -> None:
        if self.train_dataset is None:
            return
        record = read_record(checkpoint) if checkpoint else None
        checksum = record.rows_checksum if record else None
        self.train_dataset.expect(self.state.global_step, checksum, changed_input("training data", str(checkpoint)))

    def _rows_checksum(self) -> int:
        return self.train_dataset.checksum_at(self.state.global_step)

    def _data_limit(self) -> int:
        return text_limit(self.train_dataset.texts, self.args)

    def _fingerprints(self, data_limit: int | None) -> dict[str, str]:
        text = self._text_digest(data_limit or self._data_limit())
        fingerprints = {"training data": text, **super()._fingerprints(data_limit)}
        if self.args.train_backbone:
            fingerprints["teacher's weights"] = weights_digest(self.teacher.own_weights())
        return fingerprints

    def _text_digest(self, limit: int) -> str:
        rows = self.train_dataset
        if not is_stream(rows.texts):
            return text_digest(rows.texts, limit)
        self._stream_fingerprint = StreamFingerprint(rows.texts, limit, self.args)
        rows.texts = self._stream_fingerprint.texts
        return self._stream_fingerprint.digest

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        """The run started on a fingerprint of a stream's start. Each checkpoint records one of more."""
        stream = self._stream_fingerprint
        if stream is not None and self._record is not None and self.args.should_save:
            stream.read_on()
            fingerprints = {**self._record.fingerprints, "training data": stream.digest}
            self._record = replace(self._record, fingerprints=fingerprints, data_limit=stream.limit)
        super()._save_checkpoint(*args, **kwargs)

    def _recorded_settings(self) -> JsonObject:
        return {**super()._recorded_settings(), "cache_states": self.args.cache_states}

    def _take_steps(self, checkpoint: str | None, **kwargs: Any) -> TrainOutput:
        if self.train_dataset is None and has_dictionary(self.model) and not self._labeller:
            return TrainOutput(0, math.nan, {})
        try:
            return super()._take_steps(checkpoint, **kwargs)
        finally:
            self._state_cache = None  # Its files go with it.
            self._stream_fingerprint = None  # It may hold a connection open.

    def _forward(self, model: nn.Module, inputs: dict[str, Tensor]) -> AcrosOutput:
        """One pass, which gives the backbone's states and the student's, and no logits."""
        inputs = dict(inputs)
        no_positions = inputs.pop("labels").new_empty(0)
        reading = {"output_shares": True} if self._labeller else {}
        return model(**inputs, use_cache=False, output_states=True, logits_to_keep=no_positions, **reading)

    def _forward_through_cache(self, model: nn.Module, inputs: dict[str, Tensor]) -> AcrosOutput:
        if self._state_cache is None:
            self._state_cache = StateCache(self.args.output_dir)
        states = self._state_cache.read(inputs)
        if states is not None:
            return self._forward(model, {**inputs, "base_states": states})
        output = self._forward(model, inputs)
        self._state_cache.write(inputs, output["base_states"])
        return output

    def _read(self, model: nn.Module, inputs: dict[str, Tensor]) -> _LabelledTokens:
        output = (self._forward_through_cache if self.args.cache_states else self._forward)(model, inputs)
        labels = next_token_labels(inputs["labels"]).to(output["final_states"].device)
        mask = labels != IGNORE
        return _LabelledTokens(
            output=output,
            mask=mask,
            labels=labels[mask],
            teacher_states=self.teacher.states(inputs, output)[mask],
            student_states=output["final_states"][mask],
        )

    def _logits(self, student_states: Tensor, teacher_states: Tensor) -> tuple[Tensor, Tensor]:
        with self.accelerator.autocast():
            student_logits = self.model.logits_of(student_states)
            with torch.no_grad():
                teacher_logits = self.teacher.logits_of(teacher_states)
        return student_logits, teacher_logits

    def _token_rows(self, source: TrainingData) -> CheckedRows:
        args = self.args
        texts = read_texts(source)
        rows = (PassageRows if args.preset == "meanings" else CheckedRows)(
            texts, self.processing_class, args.max_length, args.packing, args.shuffle_seed, args.rows_a_step
        )
        if args.dataloader_num_workers:
            rows.checksums.share_memory_()
        return rows

    def _held_out_rows(self, source: TrainingData | None) -> list[PackedRow] | None:
        if source is None:
            return None
        rows = self._token_rows(source).first_rows(self.args.max_eval_tokens)
        if not rows:
            raise ValueError("the held-out text has no document of two tokens or more; give longer texts")
        return rows


class _KeepGateOpen(TrainerCallback):
    def on_optimizer_step(
        self,
        args: InductionArguments,
        state: TrainerState,
        control: TrainerControl,
        model: AcrosForCausalLM,
        **kwargs: Any,
    ) -> None:
        if args.min_gate is not None:
            model.pathway.gate.data.clamp_(min=args.min_gate)


def _check_can_train(model: AcrosForCausalLM, args: InductionArguments) -> None:
    require_senses(model, "wrap it with AcrosForCausalLM.from_backbone")
    if hasattr(model, "peft_config"):
        raise ValueError("a PEFT model would save its adapter and not the pathway; merge it with merge_and_unload()")
    if not isinstance(args, InductionArguments):
        raise TypeError(f"args is a {type(args).__name__}; use InductionArguments")
    if args.preset == "dictionary" and not has_dictionary(model):
        raise ValueError("the dictionary preset needs a model from from_backbone(..., sense_network='dictionary')")
    if args.preset == "meanings" and not has_reader(model):
        raise ValueError("the meanings preset needs a model from from_backbone(..., sense_network='meanings')")
    if args.preset != "meanings" and has_reader(model) and not model.config.training_runs:
        raise ValueError(f"the {args.preset} preset would leave this pathway's reader untrained; use preset='meanings'")
    if args.preset == "meanings" and args.cache_states:
        raise ValueError("a reader needs more states than --cache_states keeps; drop it")
    if args.train_backbone and args.cache_states:
        raise ValueError("a backbone that is trained has no states to keep; drop --cache_states")
    if args.train_backbone and is_quantized(model.backbone):
        raise ValueError("a quantized backbone cannot be trained; load it unquantized, or use --backpack frozen")
    if args.train_backbone and model.config.output_mode != "backpack":
        raise ValueError("ACROS keeps its backbone frozen; train_backbone is for output_mode='backpack'")


def _figures(prediction: EvalPrediction) -> dict[str, float]:
    """The Trainer hands on `prediction_step`'s row sums as predictions, and its counts as labels."""
    tokens = int(prediction.label_ids.sum())
    sums = torch.from_numpy(prediction.predictions).double().sum(0)
    perplexity, backbone_perplexity = (sums[:2] / tokens).exp().tolist()
    figures = {"perplexity": perplexity, "backbone_perplexity": backbone_perplexity, "tokens": tokens}
    if sums[2:].any():
        words, cosines, same = sums[2:].tolist()
        figures |= {"cosine_with_prompts": cosines / words, "same_top_sense": same / words, "words": int(words)}
    return figures
