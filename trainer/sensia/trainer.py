"""SENSIA: adapt an ACROS model to another language, from sentence pairs (section 4.3 of the paper).

Shapes: P pairs, B sentences, T tokens, D width.
"""

import copy
import itertools
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase, set_seed

from acros.adapters import add_lora
from acros.evaluation import retrieval
from acros.senses.checks import require_senses
from acros.senses.sentence_vectors import context_vectors, sense_vectors
from acros.trainer.base import PathwayTrainer, set_length, tokenizer_for
from acros.trainer.blockwise import blockwise_sum
from acros.trainer.checkpoints import saved_run
from acros.trainer.collators import IGNORE, collate_pairs, share_rows
from acros.trainer.losses import clm_loss
from acros.trainer.sensia.arguments import SensiaArguments
from acros.trainer.sensia.lexicon import lexicon_vectors, start_lexicon
from acros.trainer.sensia.losses import guide_loss, info_nce
from acros.trainer.sensia.pair_stream import PairStream
from acros.trainer.sensia.phases import PHASES, Phase, phase_at
from acros_common.data import read_parallel
from acros_common.data.pairs import Pair
from acros_common.models.batching import context_length
from acros_common.models.losses import position_blocks

CARD_SETTINGS = (
    *("preset", "source_language", "target_language", "backbone", "losses", "max_length", "max_steps"),
    *("per_device_train_batch_size", "learning_rate", "sense_learning_rate", "gate_learning_rate", "weight_decay"),
    *("warmup_steps", "label_smoothing_factor", "alignment_share", "polish_share", "lm_weight", "source_lm_weight"),
    *("guide_weight", "predict_end", "bf16", "seed"),
)


class SensiaTrainer(PathwayTrainer):
    """Aligns translations by their last states and their senses, and teaches the target language.

    `train_dataset` and `eval_dataset` are anything that `acros.read_parallel` takes or returns. Training pairs are
    filtered first, and `filtered` says how many went and why. Other keywords are the Trainer's. With
    `backbone="lora"`, `trainer.model` is the PEFT model.
    """

    kind = "sensia"
    args: SensiaArguments

    def __init__(
        self,
        model: Any,
        args: SensiaArguments | None = None,
        *,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        **kwargs: Any,
    ) -> None:
        args = SensiaArguments("acros-sensia") if args is None else args
        _check(model, args)
        self.args = args = copy.copy(args)  # Its lengths are about to follow this model and these pairs.
        tokenizer = model.tokenizer = tokenizer_for(model, processing_class)
        args.max_length = min(args.max_length, context_length(model) or args.max_length)
        held_out, stream = None if eval_dataset is None else self._eval_pairs(eval_dataset), None
        if train_dataset is not None:
            self.source = read_parallel(train_dataset)
            self.filtered = args.pair_filter().apply(self.source, tokenizer, held_out or (), not args.disable_tqdm)
            stream = PairStream(self.filtered.kept, tokenizer, args.seed if args.data_seed is None else args.data_seed)
            set_length(args, stream.pairs)
        super().__init__(
            _make_trainable(model, args),
            args,
            data_collator=collate_pairs,
            train_dataset=stream,
            eval_dataset=held_out,
            processing_class=tokenizer,
            **kwargs,
        )
        self._logged_phase = PHASES[0]
        self.lexicon_sense: int | None = None
        self.unadapted: dict[str, float] = {}

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> Any:
        """First scores the model as it came, into `unadapted`, and starts the lexicon."""
        start = self.args.starting_checkpoint(resume_from_checkpoint)
        if self.eval_dataset is not None and not self.unadapted:
            self.unadapted = self._figures(self.eval_dataset)
        if start:
            self.lexicon_sense = saved_run(start)["settings"].get("lexicon_sense")
        elif self.args.lexicon and self.train_dataset is not None:
            self.start_lexicon()
        return super().train(resume_from_checkpoint, **kwargs)

    def start_lexicon(self) -> None:
        """Rewrite one sense so that translations share it: the weakest, or the one that an earlier run took."""
        earlier = [run["settings"].get("lexicon_sense") for run in self.model.config.training_runs]
        taken = next((sense for sense in (self.lexicon_sense, *earlier) if sense is not None), None)
        self.lexicon_sense = start_lexicon(self.model, self.processing_class, self.filtered.kept, taken, self._progress)

    @property
    def _progress(self) -> bool:
        return not self.args.disable_tqdm and self.is_local_process_zero()

    @property
    def phase(self) -> Phase:
        """Of the next step."""
        args = self.args
        progress = self.state.global_step / max(args.max_steps, 1)
        return phase_at(progress, args.alignment_share, args.polish_share, args.loss_names(), args.lm_weight)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """This process's share of the update's loss: InfoNCE within each batch, and a mean over all target tokens."""
        args, phase = self.args, self.phase
        vectors, states = self._read(model, inputs)
        keys = self.accelerator.gather(inputs["keys"])
        alike = (keys[:, None] == keys).any(-1)
        losses = {}
        for name, temperature in phase.temperatures.items():
            sources, targets = map(self._gather, vectors[name].chunk(2))
            losses[name] = info_nce(sources, targets, temperature, alike)
        alignment = sum(phase.weights[name] * loss for name, loss in losses.items())
        if "lexicon" in vectors:
            losses["guide"] = guide_loss(vectors["context"], vectors["lexicon"].to(states.device))
            alignment = alignment + phase.weights["context"] * args.guide_weight * losses["guide"]

        lm, tokens = self._lm_loss(states, inputs["labels"], args.label_smoothing_factor)
        logged = {"lm": lm, **{name: tokens * loss for name, loss in losses.items()}}
        if args.source_lm_weight and phase.weights["lm"]:
            labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, IGNORE)
            source_lm, source_tokens = self._lm_loss(states.chunk(2)[0], labels.chunk(2)[0], 0.0)
            logged["source_lm"] = tokens * source_lm / max(source_tokens, 1)
            lm = lm + args.source_lm_weight * source_lm
        self.record(tokens, **{f"{name}_loss": loss for name, loss in logged.items()})
        batches = 1
        if num_items_in_batch is not None:
            tokens, batches = num_items_in_batch / args.world_size, args.gradient_accumulation_steps
        loss = alignment / batches + phase.weights["lm"] * lm / tokens
        return (loss, vectors) if return_outputs else loss

    def training_step(self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Any = None) -> Tensor:
        loss, self._logged_phase = super().training_step(model, inputs, num_items_in_batch), self.phase.name
        if self.phase.name == "polish":
            # Zero gradients would still move weights under AdamW, and DDP cannot take a change of requires_grad.
            for module in self.model.pathway.children():
                module.zero_grad(set_to_none=True)
        return loss

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """R@1 among the held-out pairs, and each side's perplexity. Every process scores them all."""
        pairs = self.eval_dataset if eval_dataset is None else self._eval_pairs(eval_dataset)
        if pairs is None:
            raise ValueError("there are no held-out pairs; pass eval_dataset")
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in self._figures(pairs).items()}
        metrics[f"{metric_key_prefix}_pairs"] = len(pairs)
        if eval_dataset is None:
            self.results = dict(metrics)
        self.log(dict(metrics))
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:  # A number, since loggers take no text.
            logs["phase"] = 1 + PHASES.index(self._logged_phase)
        super().log(logs, start_time)

    def run_settings(self) -> dict[str, Any]:
        return {
            "data": str(self.source),
            "pairs": str(self.filtered),
            "pairs_a_step": self.args.rows_a_step,
            **({} if self.lexicon_sense is None else {"lexicon_sense": self.lexicon_sense}),
            **({"lora_rank": self.args.lora_rank} if self.args.backbone == "lora" else {}),
            **{name: getattr(self.args, name) for name in CARD_SETTINGS},
        }

    def run_results(self) -> dict[str, Any]:
        return {**super().run_results(), **{f"unadapted_{name}": value for name, value in self.unadapted.items()}}

    def _figures(self, pairs: list[Pair]) -> dict[str, float]:
        with self.accelerator.autocast():
            result = retrieval.evaluate(self.model.eval(), self.processing_class, pairs, self._progress, resamples=0)
        return {name: figure["value"] for name, figure in result.metrics.items()}

    def _read(self, model: nn.Module, inputs: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """Every sentence's vectors (B,D), and its states (B,T,D)."""
        mask = inputs["attention_mask"]
        rows, places = share_rows(self.model, inputs["input_ids"], mask)
        output = model(**rows, use_cache=False, output_states=True, logits_to_keep=places.new_empty(0))
        for name in ("base_states", "final_states", "sense_rows"):
            output[name] = output[name].flatten(0, 1)[places]
        with self.accelerator.autocast():
            senses = sense_vectors(self.model.pathway, output, mask)
        vectors = {"context": context_vectors(output.final_states, mask), "sense": senses}
        if self.args.guide_weight and self.lexicon_sense is not None:
            vectors["lexicon"] = lexicon_vectors(output, mask, self.lexicon_sense)
        return vectors, output.final_states

    def _lm_loss(self, states: Tensor, labels: Tensor, smoothing: float) -> tuple[Tensor, int]:
        """The next-token loss of states (B,T,D), summed over the labels (B,T), and how many those are."""
        labels = F.pad(labels[:, 1:], (0, 1), value=IGNORE)
        labelled, end = labels != IGNORE, self.processing_class.eos_token_id
        count = int(labelled.sum())  # Without the ends, as the Trainer counts.
        if self.args.predict_end and end is not None:
            # Alignment makes the last state a sentence vector. Without a label, the head reads nonsense from it.
            last = labelled.roll(1, 1) & ~labelled
            labels, labelled = labels.masked_fill(last, end), labelled | last
        states, labels = states[labelled], labels[labelled]

        def loss_of(part: Tensor, block: slice) -> Tensor:
            with self.accelerator.autocast():
                logits = self.model.logits_of(part)
            return clm_loss(logits, labels[block], smoothing)

        head_weights = self.model.get_output_embeddings().parameters()
        return blockwise_sum(loss_of, states, position_blocks(self.model, states), head_weights), count

    def _gather(self, own: Tensor) -> Tensor:
        """Every process's vectors, with gradients.

        Each process computes the whole loss and differentiates it in its own vectors. Those gradients add up to the
        true one, and DDP averages them, hence the factor.
        """
        processes, parts = self.args.world_size, list(self.accelerator.gather(own.detach()).split(len(own)))
        parts[self.args.process_index] = own.detach() + processes * (own - own.detach())
        return torch.cat(parts)

    def _eval_pairs(self, source: Any) -> list[Pair]:
        pairs = list(itertools.islice(read_parallel(source), self.args.max_eval_pairs))
        if len(pairs) < 2:
            raise ValueError("retrieval takes 2 held-out pairs or more; give more")
        return pairs


def _check(model: Any, args: Any) -> None:
    require_senses(model)
    if hasattr(model, "peft_config"):
        raise ValueError("the model has adapters already; merge them with merge_and_unload(), and use backbone='lora'")
    if not isinstance(args, SensiaArguments):
        raise TypeError(f"args is a {type(args).__name__}; use SensiaArguments")
    if (
        args.backbone == "lora"
        and model.name_or_path
        and Path(model.name_or_path).resolve() == Path(args.output_dir).resolve()
    ):
        raise ValueError(f"the adapter would replace its own base, {args.output_dir}; give another output_dir")
    if args.train_batch_size * args.world_size < 2 and args.loss_names() != ["lm"]:
        raise ValueError("a batch of one pair has no negatives, and accumulation adds none; raise the batch size")


def _make_trainable(model: Any, args: SensiaArguments) -> Any:
    model.requires_grad_(False)
    if args.backbone == "lora":
        set_seed(args.seed)
        return add_lora(model, args.lora_rank)
    (model if args.backbone == "full" else model.pathway).float().requires_grad_(True)
    return model
