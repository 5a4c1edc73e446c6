"""SENSIA: adapt an ACROS model to another language, from sentence pairs (section 4.3 of the paper).

Shapes: P pairs, B texts (sources, targets, and then passages), T tokens, D width.
"""

import copy
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, TrainerControl
from transformers.trainer_utils import TrainOutput

from acros.evaluation import retrieval
from acros.senses.checks import tokenizer_for
from acros.senses.sentence_vectors import sentence_vectors
from acros.trainer.arguments import set_length
from acros.trainer.base import PathwayTrainer, TrainingData
from acros.trainer.checkpoints import saved_run
from acros.trainer.sensia.arguments import SensiaArguments
from acros.trainer.sensia.batches import PairStream, collate_pairs, share_a_sentence, share_rows
from acros.trainer.sensia.checks import HarmCheck
from acros.trainer.sensia.continuations import continuations
from acros.trainer.sensia.language_losses import LanguageLosses
from acros.trainer.sensia.lexicon import WIDTH, fit_lexicon
from acros.trainer.sensia.loops import STEPS_BETWEEN_WRITING, with_own_writing
from acros.trainer.sensia.objective import PHASES, Phase, guide_loss, info_nce, phase_at
from acros.trainer.sensia.running_text import as_prose, sentences_in
from acros.trainer.sensia.trainable import check_can_train, make_trainable, weight_size
from acros.trainer.teacher import Teacher
from acros_common.data import read_parallel, read_texts
from acros_common.data.pairs import Pair
from acros_common.data.texts import held_out_items
from acros_common.fingerprints import digest_of, weights_digest
from acros_common.json_types import JsonObject
from acros_common.models.batching import context_length, embedded_tokens
from modeling_acros import AcrosForCausalLM

FEWEST_TO_HOLD_OUT = 200  # With so many pairs and no held-out ones, some are held out to check the run by.
CARD_SETTINGS = (
    "preset",
    "source_language",
    "target_language",
    "backbone",
    "losses",
    "max_length",
    "text_length",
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
    "loop_weight",
    "guide_weight",
    "predict_end",
    "bf16",
    "seed",
)


class SensiaTrainer(PathwayTrainer):
    """Aligns translations, and teaches the target language. A run that makes the model worse fails.

    Args:
        model: An ACROS model. It is changed in place; with `backbone="lora"`, `trainer.model` is the PEFT model.
        args: The settings; by default the `quick` preset. The trainer keeps a copy, fitted to the model and the pairs.
        train_dataset: Anything that `acros.read_parallel` takes or returns. The pairs are filtered first.
        eval_dataset: Held-out pairs, likewise. A training pair that shares a sentence with them is dropped.
        text_dataset: Running text in the target language: anything that `acros.read_texts` takes or returns. By
            default the pairs' targets are joined, in their order.
        processing_class: The tokenizer; by default the one that came with the model.
        **kwargs: As for Transformers' `Trainer`.

    Attributes:
        filtered: The training pairs that were kept, and how many were dropped and why.
        unadapted: The held-out figures of the model as it came.
        continuations: After a run, a few prompts, each with what the model wrote before and after.

    Example:
        >>> model, tokenizer = acros.load_model("runs/mine")
        >>> args = SensiaArguments("runs/mine-id", target_language="id")
        >>> trainer = SensiaTrainer(model, args, train_dataset=acros.read_parallel("en.txt", "id.txt"))
        >>> trainer.train()
    """

    kind = "sensia"
    args: SensiaArguments
    model: AcrosForCausalLM  # or PEFT's wrapper, which acts as it, until the adapters are merged
    control: TrainerControl

    def __init__(
        self,
        model: AcrosForCausalLM,
        args: SensiaArguments | None = None,
        *,
        train_dataset: TrainingData | None = None,
        eval_dataset: TrainingData | None = None,
        text_dataset: TrainingData | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        **kwargs: Any,
    ) -> None:
        if args is None:
            args = SensiaArguments("acros-sensia")
        check_can_train(model, args)
        tokenizer = tokenizer_for(model, processing_class)
        model.tokenizer = tokenizer  # Now, since PEFT may wrap the model.

        args = copy.copy(args)  # Its lengths are about to follow this model and these pairs.
        args.fit_to_context(context_length(model))
        args.fit_to_weights(weight_size(model))
        self.args = args
        held_out = None if eval_dataset is None else self._held_out_pairs(eval_dataset)
        texts = None if text_dataset is None else read_texts(text_dataset)
        stream = None
        if train_dataset is not None:
            self.source = read_parallel(train_dataset)
            self.filtered = args.pair_filter().apply(self.source, tokenizer, held_out or (), not args.disable_tqdm)
            pairs = self.filtered.kept
            if held_out is None and len(pairs) >= FEWEST_TO_HOLD_OUT:
                held_out = held_out_items(pairs)
                pairs = [pair for pair in pairs if pair not in held_out]
            sentences = _running_text(args, texts, pairs, held_out or [])
            stream = PairStream(pairs, tokenizer, args.shuffle_seed, sentences, args.text_length)
            set_length(args, pairs)

        model.drop_reader()
        self._earlier_lexicon = model.pathway.lexicon
        if stream is not None:
            size, width = model.get_input_embeddings().weight.shape
            model.reset_lexicon([size, min(width, WIDTH)] if args.lexicon else None)
        super().__init__(
            make_trainable(model, args),
            args,
            data_collator=collate_pairs,
            train_dataset=stream,
            eval_dataset=held_out,
            processing_class=tokenizer,
            **kwargs,
        )
        self.text_source = None if texts is None else str(texts)
        self.unadapted: dict[str, float] = {}
        self.continuations: list[dict[str, str]] = []
        self._written_before: dict[str, str] = {}
        self._check: HarmCheck | None = None
        self._teacher = Teacher(model, bool(args.source_lm_weight) and args.backbone == "full", args.device)
        self._losses = LanguageLosses(self.model, self._teacher, self.accelerator.autocast)
        end = tokenizer.eos_token_id
        self._end_of_text = end if args.predict_end and end is not None and end < embedded_tokens(model) else None
        self._last_phase = PHASES[0]

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        """Return the objective of appendix D: context InfoNCE, sense InfoNCE and the target language's Equation 6.

        The phase sets their weights. The guide, the source's loss and the loops' are off in the `paper` preset.
        InfoNCE is a mean within each batch, and the next-token loss a mean per target token. With `num_items_in_batch`,
        the count of labels in the whole update, the result is this batch's share of the update's loss.
        """
        args = self.args
        _, weights, temperatures = self.phase
        if args.loop_weight and (self.state.global_step + 1) % STEPS_BETWEEN_WRITING == 0:
            inputs = with_own_writing(self.model, self.processing_class, inputs)
        count = len(inputs["keys"])
        source_ids, source_mask = inputs["input_ids"][:count], inputs["attention_mask"][:count]
        holds_source = args.source_lm_weight and weights["lm"]
        unadapted = self._losses.unadapted_states(source_ids, source_mask) if holds_source else None
        vectors, states = self._read(model, inputs)

        alike = share_a_sentence(self.accelerator.gather(inputs["keys"]))
        context = self._info_nce(vectors["context"], temperatures["context"], alike)
        sense = self._info_nce(vectors["sense"], temperatures["sense"], alike)
        alignment = weights["context"] * context + weights["sense"] * sense
        means = {"context_loss": context, "sense_loss": sense}
        if args.guide_weight:
            guide = guide_loss(vectors["context"], vectors["sense"])
            alignment = alignment + weights["context"] * args.guide_weight * guide
            means["guide_loss"] = guide

        target = self._losses.next_token(states, inputs["labels"], args.label_smoothing_factor, self._end_of_text)
        lm = target.total
        # The logs are means per target token, so every other term counts once for each of those.
        sums = {name: target.tokens * mean for name, mean in means.items()}
        if unadapted is not None:
            source = self._losses.drift(states[:count][source_mask.bool()], unadapted)
            lm = lm + args.source_lm_weight * source.total
            sums["source_lm_loss"] = target.tokens * source.total / max(source.tokens, 1)
        if "repeats" in inputs:
            lm = lm + args.loop_weight * self._losses.loops(states, inputs["repeats"])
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
        if self.args.trains_adapters and not hasattr(self.model, "peft_config"):
            raise ValueError("this trainer has finished, and merged its adapters; make a new one to train on")
        return super().train(resume_from_checkpoint, **kwargs)

    def start_lexicon(self) -> None:
        """Fit the lexicon's entries on all the training pairs."""
        embeddings, pairs = self.model.get_input_embeddings().weight, self.train_dataset.pairs
        entries = fit_lexicon(embeddings, self.processing_class, pairs, self.args.seed, self._shows_progress)
        assert self.model.pathway.lexicon is not None  # `__init__` has added it.
        self.model.pathway.lexicon.entries.copy_(entries)

    def training_step(
        self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Tensor | int | None = None
    ) -> Tensor:
        """Run one batch forward and backward, and return its loss. In the polish phase, the senses get no gradient."""
        loss = super().training_step(model, inputs, num_items_in_batch)
        self._last_phase = self.phase.name
        if self._last_phase == "polish":
            # Zero gradients would still move weights under AdamW, and DDP cannot take a change of requires_grad.
            for module in self.model.pathway.children():
                if module is not self.model.pathway.lexicon:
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
        if self.text_source:
            settings["text"] = self.text_source
        if self.args.trains_adapters:
            settings["lora_rank"] = self.args.lora_rank
        return {**settings, **self._arguments_named(CARD_SETTINGS)}

    def run_results(self) -> JsonObject:
        """Return the figures that the model card lists, with those of the model as it came."""
        unadapted = {f"unadapted_{name}": value for name, value in self.unadapted.items()}
        return {**super().run_results(), **unadapted}

    def _take_up_run(self, checkpoint: str) -> None:
        settings = saved_run(checkpoint)["settings"]
        if settings.get("preset") == "quick" and "text_length" not in settings:
            raise ValueError(
                f"{checkpoint} is from an earlier quick recipe, which harmed the model's writing; it still loads, but "
                "start a new run from the model that it began with"
            )
        super()._take_up_run(checkpoint)

    def _prepare_run(self, checkpoint: str | None) -> None:
        args = self.args
        if self.eval_dataset is not None and not self.unadapted:
            self.unadapted = self._figures(self.eval_dataset)
            self._written_before = continuations(self.model, self.processing_class, self.eval_dataset)
        if args.lexicon and self.train_dataset is not None and not checkpoint:
            self.start_lexicon()
        if self.unadapted and self._check is None:
            measure = functools.partial(self._figures, self.eval_dataset)
            self._check = HarmCheck(self.model, measure, self.unadapted, holds_source=args.source_lm_weight > 0)
            if not args.alignment_share:  # That phase is meant to cost perplexity for a while.
                self.add_callback(self._check)

    @contextmanager
    def _fitted_lexicon(self) -> Iterator[None]:
        """Until the run's own lexicon is fitted, the model is measured with the one that it came with, or none."""
        pathway = self.model.pathway
        own, earlier = pathway.lexicon, self._earlier_lexicon
        if own is not None and not own.entries.any():
            pathway.lexicon = earlier and earlier.to(pathway.gate.device)
        try:
            yield
        finally:
            pathway.lexicon = own

    def _finish_run(self) -> None:
        """A run that has made the model worse saves its best weights, and raises a ValueError."""
        harm = None
        if self._check is not None:
            if "eval_target_perplexity" not in self.results:
                self.evaluate()
            harm = self._check.harm({name: self.results[f"eval_{name}"] for name in self.unadapted})
            if harm:
                self._check.restore_best()
                self._best_step, self.results = self._check.best_step, {}
            after = continuations(self.model.eval(), self.processing_class, self.eval_dataset)
            both = self._written_before.items()
            self.continuations = [{"prompt": prompt, "before": text, "after": after[prompt]} for prompt, text in both]
        if self.args.backbone == "merged":
            self.model = self.model_wrapped = self.model.merge_and_unload()
        super()._finish_run()
        if harm:
            kept = f"the weights of step {self._best_step}" if self._best_step else "the weights that it began with"
            raise ValueError(
                f"{self.state.global_step} steps of training {harm}, so {self.args.output_dir} has {kept}; give more "
                f"or cleaner text, or a --learning_rate well below {self.args.learning_rate:g}"
            )

    def _run_for_card(self) -> JsonObject:
        return {**super()._run_for_card(), "continuations": self.continuations}

    def _fingerprints(self, data_limit: int | None) -> dict[str, str]:
        fingerprints = {"training data": digest_of(self.filtered.kept), **super()._fingerprints(data_limit)}
        if self.text_source:
            fingerprints["running text"] = digest_of(self.train_dataset.sentences)
        if self._teacher.own_weights():
            fingerprints["base model's weights"] = weights_digest(self._teacher.own_weights())
        return fingerprints

    def _recorded_settings(self) -> JsonObject:
        return {**super()._recorded_settings(), "lexicon": bool(self.args.lexicon)}

    def _sense_parameters(self) -> set[nn.Parameter]:
        lexicon = self.model.pathway.lexicon
        return super()._sense_parameters() | set(lexicon.parameters() if lexicon else ())

    def _read(self, model: nn.Module, inputs: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """One pass, without logits: the vectors (2P,D) of the pairs' sentences by their kind, and all the states."""
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        rows = share_rows(self.model, ids, mask)
        output = model(**rows.inputs, use_cache=False, output_states=True, logits_to_keep=rows.places.new_empty(0))
        for name in ("base_states", "final_states", "sense_rows"):  # Back to a row for each text.
            output[name] = output[name].flatten(0, 1)[rows.places]

        with self.accelerator.autocast():
            vectors = sentence_vectors(self.model.pathway, output, ids, mask)
        return {kind: of_all[: 2 * len(inputs["keys"])] for kind, of_all in vectors.items()}, output.final_states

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

    @property
    def _shows_progress(self) -> bool:
        return not self.args.disable_tqdm and self.is_local_process_zero()

    def _figures(self, pairs: list[Pair]) -> dict[str, float]:
        self.model.eval()
        with self.accelerator.autocast(), self._fitted_lexicon():
            result = retrieval.evaluate(self.model, self.processing_class, pairs, self._shows_progress, resamples=0)
        return {name: figure["value"] for name, figure in result.metrics.items()}

    def _held_out_pairs(self, source: TrainingData) -> list[Pair]:
        pairs = list(itertools.islice(read_parallel(source), self.args.max_eval_pairs))
        if len(pairs) < 2:
            raise ValueError("retrieval takes 2 held-out pairs or more; give more")
        return pairs


def _running_text(
    args: SensiaArguments, texts: Iterable[str] | None, pairs: Sequence[Pair], held_out: Sequence[Pair]
) -> list[str]:
    if texts is None:
        return as_prose(target for _, target in pairs) if args.text_length else []
    if not args.text_length:
        raise ValueError("with text_length=0, the running text would not be read; give --text_length, or no --text")
    return sentences_in(texts, {target for _, target in held_out})
