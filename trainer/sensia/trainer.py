"""SENSIA: adapt an ACROS model to another language, from sentence pairs (section 4.3 of the paper).

Shapes: P pairs, B = 2P sentences (sources, then targets), T tokens, D width.
"""

import copy
import itertools
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, TrainerControl, set_seed
from transformers.trainer_utils import TrainOutput

from acros.adapters import add_lora, language_modules
from acros.evaluation import retrieval
from acros.senses.checks import has_dictionary, has_reader, require_senses, tokenizer_for
from acros.senses.sentence_vectors import context_vectors, sense_vectors
from acros.trainer.arguments import set_length
from acros.trainer.base import PathwayTrainer, TrainingData
from acros.trainer.checkpoints import checkpoint_folders, find_damage, is_overwritten, saved_run
from acros.trainer.next_token import IGNORE, clm_loss, next_token_labels, sum_through_head
from acros.trainer.sensia.arguments import SensiaArguments
from acros.trainer.sensia.batches import PairStream, collate_pairs, share_a_sentence, share_rows
from acros.trainer.sensia.lexicon import lexicon_rank, lexicon_vectors, start_lexicon
from acros.trainer.sensia.objective import PHASES, Phase, guide_loss, info_nce, phase_at
from acros_common.data import read_parallel
from acros_common.data.pairs import Pair
from acros_common.fingerprints import digest_of
from acros_common.json_types import JsonObject
from acros_common.models.batching import context_length, embedded_tokens
from modeling_acros import AcrosForCausalLM
from origin_acros import is_quantized

DAMAGE_FACTOR = 2  # A held-out perplexity that rises by more than this is not noise.
CARD_SETTINGS = (
    "preset",
    "source_language",
    "target_language",
    "backbone",
    "losses",
    "max_length",
    "max_steps",
    "per_device_train_batch_size",
    "learning_rate",
    "sense_learning_rate",
    "gate_learning_rate",
    "weight_decay",
    "warmup_steps",
    "label_smoothing_factor",
    "alignment_share",
    "polish_share",
    "lm_weight",
    "source_lm_weight",
    "guide_weight",
    "predict_end",
    "bf16",
    "seed",
)


class _SummedLoss(NamedTuple):
    total: Tensor
    tokens: int


class SensiaTrainer(PathwayTrainer):
    """Aligns translations by their last states and their senses, and teaches the target language.

    Args:
        model: An ACROS model. It is changed in place; with `backbone="lora"`, `trainer.model` is the PEFT model.
        args: The settings; by default the `quick` preset. The trainer keeps a copy, fitted to the model and the pairs.
        train_dataset: Anything that `acros.read_parallel` takes or returns. The pairs are filtered first.
        eval_dataset: Held-out pairs, likewise. A training pair that shares a sentence with them is dropped.
        processing_class: The tokenizer; by default the one that came with the model.
        **kwargs: As for Transformers' `Trainer`.

    Attributes:
        filtered: The training pairs that were kept, and how many were dropped and why.
        unadapted: The held-out figures of the model as it came.
        lexicon_sense: The sense that holds the lexicon, if one does.

    Example:
        >>> model, tokenizer = acros.load_model("runs/mine")
        >>> args = SensiaArguments("runs/mine-id", target_language="id")
        >>> trainer = SensiaTrainer(model, args, train_dataset=acros.read_parallel("en.txt", "id.txt"))
        >>> trainer.train()
    """

    kind = "sensia"
    args: SensiaArguments
    control: TrainerControl

    def __init__(
        self,
        model: AcrosForCausalLM,
        args: SensiaArguments | None = None,
        *,
        train_dataset: TrainingData | None = None,
        eval_dataset: TrainingData | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        **kwargs: Any,
    ) -> None:
        if args is None:
            args = SensiaArguments("acros-sensia")
        _check_can_train(model, args)
        tokenizer = tokenizer_for(model, processing_class)
        model.tokenizer = tokenizer  # Now, since PEFT may wrap the model.

        args = copy.copy(args)  # Its lengths are about to follow this model and these pairs.
        args.fit_to_context(context_length(model))
        if has_dictionary(model) or _resumes_without_lexicon(args):
            _leave_out_lexicon(args)
        self.args = args
        held_out = None if eval_dataset is None else self._held_out_pairs(eval_dataset)
        stream = None
        if train_dataset is not None:
            self.source = read_parallel(train_dataset)
            self.filtered = args.pair_filter().apply(self.source, tokenizer, held_out or (), not args.disable_tqdm)
            stream = PairStream(self.filtered.kept, tokenizer, args.shuffle_seed)
            set_length(args, stream.pairs)

        if has_reader(model):
            warnings.warn(
                "adapting leaves this model a dictionary without its reader, and gives it no lexicon, so expect little "
                "sense retrieval; for that, start from `acros induce --preset quick`",
                stacklevel=2,
            )
            model.drop_reader()
        super().__init__(
            _make_trainable(model, args),
            args,
            data_collator=collate_pairs,
            train_dataset=stream,
            eval_dataset=held_out,
            processing_class=tokenizer,
            **kwargs,
        )
        self.lexicon_sense: int | None = None
        self.unadapted: dict[str, float] = {}
        self._last_phase = PHASES[0]

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        """Return the objective of appendix D: context InfoNCE, sense InfoNCE and the target language's Equation 6.

        The phase sets their weights. The guide and the source language's loss are ours, and off in the `paper` preset.
        InfoNCE is a mean within each batch, and the next-token loss a mean per target token. With `num_items_in_batch`,
        the count of labels in the whole update, the result is this batch's share of the update's loss.
        """
        args = self.args
        _, weights, temperatures = self.phase
        vectors, states = self._read(model, inputs)

        alike = share_a_sentence(self.accelerator.gather(inputs["keys"]))
        context = self._info_nce(vectors["context"], temperatures["context"], alike)
        sense = self._info_nce(vectors["sense"], temperatures["sense"], alike)
        alignment = weights["context"] * context + weights["sense"] * sense
        means = {"context_loss": context, "sense_loss": sense}
        if "lexicon" in vectors:
            guide = guide_loss(vectors["context"], vectors["lexicon"].to(states.device))
            alignment = alignment + weights["context"] * args.guide_weight * guide
            means["guide_loss"] = guide

        target = self._lm_loss(states, inputs["labels"], args.label_smoothing_factor)  # Equation 6
        lm = target.total
        # The logs are means per target token, so every other term counts once for each of those.
        sums = {name: target.tokens * mean for name, mean in means.items()}
        if args.source_lm_weight and weights["lm"]:
            source = self._source_lm_loss(states, inputs)
            lm = lm + args.source_lm_weight * source.total
            sums["source_lm_loss"] = target.tokens * source.total / max(source.tokens, 1)
        self.record(target.tokens, lm_loss=target.total, **sums)

        batches = 1 if num_items_in_batch is None else args.gradient_accumulation_steps
        tokens = self._labels_per_process(target.tokens, num_items_in_batch)
        loss = alignment / batches + weights["lm"] * lm / tokens
        return (loss, vectors) if return_outputs else loss

    @property
    def phase(self) -> Phase:
        """The phase of the next step, with its losses' weights and temperatures."""
        args = self.args
        progress = self.state.global_step / max(args.max_steps, 1)
        return phase_at(progress, args.alignment_share, args.polish_share, args.loss_names(), args.lm_weight)

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> TrainOutput:
        """Score the model as it came into `unadapted`, and start the lexicon. Then train, evaluate and save.

        `resume_from_checkpoint` is a checkpoint's folder, or "last" or True for the newest in `output_dir`.
        """
        return super().train(resume_from_checkpoint, **kwargs)

    def start_lexicon(self) -> None:
        """Rewrite one sense so that translations share it: the weakest, or the one that an earlier run took."""
        sense = self.lexicon_sense
        if sense is None:
            sense = _earlier_lexicon_sense(self.model)
        pairs = self.filtered.kept
        self.lexicon_sense = start_lexicon(self.model, self.processing_class, pairs, sense, self._shows_progress)

    def training_step(
        self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Tensor | int | None = None
    ) -> Tensor:
        """Run one batch forward and backward, and return its loss. In the polish phase, the senses get no gradient."""
        loss = super().training_step(model, inputs, num_items_in_batch)
        self._last_phase = self.phase.name
        if self._last_phase == "polish":
            # Zero gradients would still move weights under AdamW, and DDP cannot take a change of requires_grad.
            for module in self.model.pathway.children():
                module.zero_grad(set_to_none=True)
        return loss

    def evaluate(
        self,
        eval_dataset: TrainingData | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> dict[str, float]:
        """Return retrieval R@1 among held-out pairs, and each side's perplexity. Every process scores them all.

        `eval_dataset` is anything that `acros.read_parallel` takes; by default the trainer's own.
        """
        pairs = self.eval_dataset if eval_dataset is None else self._held_out_pairs(eval_dataset)
        if pairs is None:
            raise ValueError("there are no held-out pairs; pass eval_dataset")
        figures = {**self._figures(pairs), "pairs": len(pairs)}
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in figures.items()}
        if eval_dataset is None:
            self.results = dict(metrics)
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Log as the Trainer does, with the loss's terms and the phase beside each training loss."""
        if "loss" in logs:
            logs["phase"] = 1 + PHASES.index(self._last_phase)  # A number, since loggers take no text.
        super().log(logs, start_time)

    def run_settings(self) -> JsonObject:
        """Return the settings that the model card lists, and that a resumed run must keep."""
        settings = {"data": str(self.source), "pairs": str(self.filtered), "pairs_a_step": self.args.rows_a_step}
        if self.lexicon_sense is not None:
            settings["lexicon_sense"] = self.lexicon_sense
        if self.args.backbone == "lora":
            settings["lora_rank"] = self.args.lora_rank
        return {**settings, **self._arguments_named(CARD_SETTINGS)}

    def run_results(self) -> JsonObject:
        """Return the figures that the model card lists, with those of the model as it came."""
        unadapted = {f"unadapted_{name}": value for name, value in self.unadapted.items()}
        return {**super().run_results(), **unadapted}

    def _prepare_run(self, checkpoint: str | None) -> None:
        if self.eval_dataset is not None and not self.unadapted:
            self.unadapted = self._figures(self.eval_dataset)
        if checkpoint:
            self.lexicon_sense = saved_run(checkpoint)["settings"].get("lexicon_sense")
        elif self.args.lexicon and self.train_dataset is not None:
            self.start_lexicon()

    def _finish_run(self) -> None:
        super()._finish_run()
        if self.unadapted and self.is_world_process_zero():
            self._warn_if_damaged()

    def _warn_if_damaged(self) -> None:
        """The preset's learning rate was tuned on SmolLM2, and can ruin another backbone in a few steps."""
        before = self.unadapted["target_perplexity"]
        after = self.results.get("eval_target_perplexity", before)  # A callback may evaluate under another prefix.
        if after > DAMAGE_FACTOR * before:
            warnings.warn(
                f"training raised the target language's held-out perplexity from {before:.0f} to {after:.0f}; "
                f"train again with a --learning_rate well below {self.args.learning_rate:g}",
                stacklevel=2,
            )

    def _fingerprints(self, data_limit: int | None) -> dict[str, str]:
        return {"training data": digest_of(self.filtered.kept), **super()._fingerprints(data_limit)}

    def _recorded_settings(self) -> JsonObject:
        return {**super()._recorded_settings(), "lexicon": bool(self.args.lexicon)}

    def _sense_parameters(self) -> set[nn.Parameter]:
        """An adapter's own contextualization layer is whole weights, which the adapters' rate would wreck."""
        parameters = super()._sense_parameters()
        if self.args.backbone == "lora" and self.args.lexicon:
            parameters.update(self.model.pathway.contextualization.parameters())
        return parameters

    def _read(self, model: nn.Module, inputs: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """One pass, without logits: every sentence's vectors (B,D), by their kind, and its states (B,T,D)."""
        mask = inputs["attention_mask"]
        rows = share_rows(self.model, inputs["input_ids"], mask)
        output = model(**rows.inputs, use_cache=False, output_states=True, logits_to_keep=rows.places.new_empty(0))
        for name in ("base_states", "final_states", "sense_rows"):  # Back to a row for each sentence.
            output[name] = output[name].flatten(0, 1)[rows.places]

        with self.accelerator.autocast():
            senses = sense_vectors(self.model.pathway, output, mask)
        vectors = {"context": context_vectors(output.final_states, mask), "sense": senses}
        if self.args.guide_weight and self.lexicon_sense is not None:
            vectors["lexicon"] = lexicon_vectors(output, mask, self.lexicon_sense)
        return vectors, output.final_states

    def _info_nce(self, vectors: Tensor, temperature: float, alike: Tensor) -> Tensor:
        """InfoNCE of this process's `vectors` (B,D), with every process's pairs as negatives."""
        sources, targets = vectors.chunk(2)
        return info_nce(self._gather(sources), self._gather(targets), temperature, alike)

    def _gather(self, own: Tensor) -> Tensor:
        """Every process's vectors, with gradients.

        Each process computes the whole loss and differentiates it in its own vectors. Those gradients add up to the
        true one, and DDP averages them, hence the factor.
        """
        constant = own.detach()
        parts = list(self.accelerator.gather(constant).split(len(own)))
        parts[self.args.process_index] = constant + self.args.world_size * (own - constant)
        return torch.cat(parts)

    def _lm_loss(self, states: Tensor, labels: Tensor, smoothing: float) -> _SummedLoss:
        """The next-token loss of `states` (B,T,D), summed over the `labels` (B,T)."""
        labels = next_token_labels(labels)
        labelled = labels != IGNORE
        tokens = int(labelled.sum())  # Without the ends, as the Trainer counts.
        end_of_text = self.processing_class.eos_token_id
        has_end = end_of_text is not None and end_of_text < embedded_tokens(self.model)
        if self.args.predict_end and has_end:
            # Alignment makes the last state a sentence vector. Without a label, the head reads nonsense from it.
            is_last = labelled.roll(1, 1) & ~labelled
            labels = labels.masked_fill(is_last, end_of_text)
            labelled = labelled | is_last
        labels = labels[labelled]

        def block_loss(block_states: Tensor, block: slice) -> Tensor:
            with self.accelerator.autocast():
                logits = self.model.logits_of(block_states)
            return clm_loss(logits, labels[block], smoothing)

        return _SummedLoss(sum_through_head(self.model, block_loss, states[labelled]), tokens)

    def _source_lm_loss(self, states: Tensor, inputs: dict[str, Tensor]) -> _SummedLoss:
        """The same for the sources, which the batch leaves without labels. It keeps the source language."""
        labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, IGNORE)
        source_states, _ = states.chunk(2)
        source_labels, _ = labels.chunk(2)
        return self._lm_loss(source_states, source_labels, smoothing=0.0)

    @property
    def _shows_progress(self) -> bool:
        return not self.args.disable_tqdm and self.is_local_process_zero()

    def _figures(self, pairs: list[Pair]) -> dict[str, float]:
        self.model.eval()
        with self.accelerator.autocast():
            result = retrieval.evaluate(self.model, self.processing_class, pairs, self._shows_progress, resamples=0)
        return {name: figure["value"] for name, figure in result.metrics.items()}

    def _held_out_pairs(self, source: TrainingData) -> list[Pair]:
        pairs = list(itertools.islice(read_parallel(source), self.args.max_eval_pairs))
        if len(pairs) < 2:
            raise ValueError("retrieval takes 2 held-out pairs or more; give more")
        return pairs


def _check_can_train(model: AcrosForCausalLM, args: SensiaArguments) -> None:
    require_senses(model)
    if hasattr(model, "peft_config"):
        raise ValueError("the model has adapters already; merge them with merge_and_unload(), and use backbone='lora'")
    if not isinstance(args, SensiaArguments):
        raise TypeError(f"args is a {type(args).__name__}; use SensiaArguments")
    if args.backbone == "lora" and model.name_or_path:
        base_folder = Path(model.name_or_path).resolve()
        if base_folder == Path(args.output_dir).resolve():
            raise ValueError(f"the adapter would replace its own base, {args.output_dir}; give another output_dir")
    if args.backbone == "full" and is_quantized(model.backbone):
        raise ValueError("a quantized backbone cannot be trained whole; use --backbone lora or frozen")
    needs_negatives = args.loss_names() != ["lm"]
    if needs_negatives and args.train_batch_size * args.world_size < 2:
        raise ValueError("a batch of one pair has no negatives, and accumulation adds none; raise the batch size")


def _make_trainable(model: AcrosForCausalLM, args: SensiaArguments) -> AcrosForCausalLM:
    """Freeze all but what `args.backbone` trains. With LoRA the result is PEFT's wrapper, which acts as the model."""
    model.requires_grad_(False)
    if args.backbone == "lora":
        set_seed(args.seed)
        return add_lora(model, args.lora_rank, lexicon_rank(model) if args.lexicon else None)
    if args.backbone == "frozen":
        model.pathway.float().requires_grad_(True)
        return model
    for module in language_modules(model.float()):
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(True)
    return model


def _resumes_without_lexicon(args: SensiaArguments) -> bool:
    """An adapter's shape is fixed when it is made, and those of release 0.1.0 have no room for the lexicon."""
    if args.backbone != "lora":
        return False
    if args.resume_from_checkpoint:
        checkpoint = args.starting_checkpoint()
    else:  # `train` may yet be told to resume, which is all that a folder with checkpoints allows.
        folders = [] if args.overwrite_output_dir else checkpoint_folders(args.output_dir)
        intact = (folder for folder in reversed(folders) if not is_overwritten(folder) and not find_damage(folder))
        checkpoint = next(map(str, intact), None)
    return checkpoint is not None and "lexicon_sense" not in saved_run(checkpoint)["settings"]


def _leave_out_lexicon(args: SensiaArguments) -> None:
    args.set_defaults(lexicon=False, guide_weight=0.0)
    args.set_defaults(sense_learning_rate=args.learning_rate, gate_learning_rate=args.learning_rate)
    if args.lexicon:
        raise ValueError("dictionary senses, or a run that began without it, cannot hold the lexicon; drop --lexicon")
    if args.guide_weight:
        raise ValueError("dictionary senses, or a run that began without it, have no lexicon; drop --guide_weight")


def _earlier_lexicon_sense(model: AcrosForCausalLM) -> int | None:
    for run in model.config.training_runs:
        sense = run["settings"].get("lexicon_sense")
        if sense is not None:
            return sense
    return None
