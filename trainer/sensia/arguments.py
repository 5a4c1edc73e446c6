"""The settings of SENSIA adaptation."""

from dataclasses import dataclass

from acros.trainer.arguments import PathwayArguments, option, preset_option
from acros.trainer.sensia.objective import LOSSES
from acros_common.data.filters import PairFilter
from acros_common.json_types import JsonObject

BACKBONE_MODES = ("merged", "lora", "full", "frozen")
QUICK_FULL_RATE = 1e-4  # Whole weights need about a tenth of the adapters' rate.
USUAL_WEIGHT = 0.18  # The size of SmolLM2's weights, for which `quick` has its learning rates.
PRESETS: dict[str, JsonObject] = {
    # Appendix D of the paper, which ran on four GPUs.
    "paper": {
        "max_length": 256,
        "per_device_train_batch_size": 16,
        "gradient_accumulation_steps": 1,
        "learning_rate": 5e-5,
        "weight_decay": 0.0,
        "warmup_steps": 0.02,
        "step_limit": 150_000,
        "save_steps": 2_000,
        "bf16": True,
        "text_length": 0,
        "backbone": "full",
        "label_smoothing_factor": 0.05,
        "alignment_share": 0.2,
        "polish_share": 0.5,
        "lm_weight": 1.0,
        "lexicon": False,
        "guide_weight": 0.0,
        "source_lm_weight": 0.0,
        "loop_weight": 0.0,
        "predict_end": False,
    },
    # Ours. It was chosen on FLORES dev, with Indonesian.
    "quick": {
        "max_length": 128,
        "text_length": 192,
        "backbone": "merged",
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 1,
        "learning_rate": 8e-4,
        "sense_learning_rate": 4e-4,
        "gate_learning_rate": 1e-5,
        "weight_decay": 0.0,
        "warmup_steps": 30,  # A share of a short run would be too few, and the first steps would harm the model.
        "step_limit": 800,
        "save_steps": 100,
        "num_train_epochs": 2.0,
        "bf16": False,
        "label_smoothing_factor": 0.0,
        "alignment_share": 0.0,
        "polish_share": 1.0,
        "lm_weight": 2.0,
        "lexicon": True,
        "guide_weight": 1.0,
        "source_lm_weight": 4.0,
        "loop_weight": 3.0,
        "predict_end": False,
    },
}


@dataclass
class SensiaArguments(PathwayArguments):
    """`TrainingArguments`, plus SENSIA's and the filters' settings. What is not given comes from `preset`.

    Example:
        >>> args = SensiaArguments("runs/mine-id", target_language="id", backbone="lora")
        >>> args.max_length, args.learning_rate
        (128, 0.0008)
    """

    presets = PRESETS

    backbone: str = preset_option("Train adapters (lora), also merge them at the end (merged), full, or frozen.")
    lora_rank: int = option(64, "The adapters' rank.")
    losses: str = option(",".join(LOSSES), "Which losses are used; leave some out for a control.")
    lm_weight: float = preset_option("Multiplies the next-token loss's weight in every phase.")
    lexicon: bool | None = preset_option("Align the languages in a lexicon, not in the states.", nargs="?", const=True)
    label_smoothing_factor: float = preset_option("Of the target language's next-token loss.")
    alignment_share: float = preset_option("The first phase's share of the steps.")
    polish_share: float = preset_option("The last phase's share, in which the senses are frozen.")
    per_device_train_batch_size: int = preset_option("Pairs in a batch, on each device. All devices' are negatives.")
    gradient_accumulation_steps: int = preset_option("Batches in an update. They add no negatives.")
    max_eval_pairs: int = option(256, "Evaluate on this many held-out pairs at most.")

    source_language: str = option("en", "The code of the language that the model knows.")
    target_language: str | None = option(None, "The code of the language that it learns.")
    max_length: int = preset_option("Drop pairs with a sentence of more tokens than this.")
    text_length: int = preset_option("Tokens of running text that are read with every four pairs; 0 for none.")
    max_length_ratio: float = option(4.0, "Drop pairs in which one side has this many times the other's bytes.")
    max_pairs: int = option(10_000_000, "Stop reading once this many pairs are kept.")
    language_id: str | None = option(None, "Drop pairs in other languages by this fastText model: a file or Hub id.")
    similarity_model: str | None = option(None, "Drop unlike pairs by this sentence-transformers model, such as LaBSE.")
    min_similarity: float = option(0.6, "The least cosine that it must give a pair.")

    guide_weight: float = preset_option("Of the pull of context vectors toward the lexicon, against InfoNCE's 1.")
    source_lm_weight: float = preset_option("Of a source token's KL from the model as it was, against a target's 1.")
    loop_weight: float = preset_option("Of the penalty on a token that repeats in the model's own text, likewise.")
    predict_end: bool | None = preset_option("Teach each last state to predict the end of text.", nargs="?", const=True)

    def loss_names(self) -> list[str]:
        """Return the names in `losses`, as a list."""
        return self.losses.replace(",", " ").split()

    def pair_filter(self) -> PairFilter:
        """Return the filter that the training pairs must pass."""
        return PairFilter(
            source_language=self.source_language,
            target_language=self.target_language,
            max_length=self.max_length,
            max_length_ratio=self.max_length_ratio,
            max_pairs=self.max_pairs,
            language_id=self.language_id,
            similarity_model=self.similarity_model,
            min_similarity=self.min_similarity,
        )

    def fit_to_weights(self, size: float) -> None:
        """Lower `quick`'s learning rate for a backbone whose weights have a smaller `size`, their root mean square.

        Adam moves every weight by about the rate, however small the weight is.
        """
        if self.preset == "quick" and self.backbone != "frozen":
            self.set_defaults(learning_rate=float(f"{self.learning_rate * min(size / USUAL_WEIGHT, 1):.2g}"))

    def fit_to_context(self, context: int | None) -> None:
        """Shorten the preset's lengths to a model's `context`, and refuse longer ones that the user gave."""
        super().fit_to_context(context)
        self.set_defaults(text_length=min(self.text_length, context or self.text_length))
        if context and self.text_length > context:
            raise ValueError(f"text_length={self.text_length} is beyond this model's context; use {context} or less")

    @property
    def trains_adapters(self) -> bool:
        """Whether the backbone is trained through LoRA."""
        return self.backbone in ("merged", "lora")

    @property
    def _can_guide(self) -> bool:
        return bool(self.lexicon) and "context" in self.loss_names()

    def _apply_preset(self) -> None:
        """The preset is for its own way of training the backbone, and all losses. Change what depends on those."""
        super()._apply_preset()
        if self.backbone == "full" and self.preset == "quick":
            self.set_defaults(learning_rate=QUICK_FULL_RATE)
        if self.backbone == "frozen" and self.preset == "quick":  # The pathway is all that can learn.
            self.set_defaults(polish_share=0.0, gate_learning_rate=self.learning_rate)
        self.set_defaults(polish_share=min(self.polish_share, 1 - self.alignment_share))
        if "lm" not in self.loss_names():
            self.set_defaults(text_length=0, source_lm_weight=0.0, loop_weight=0.0)
        if "sense" not in self.loss_names():
            self.set_defaults(lexicon=False)
        if not self._can_guide:
            self.set_defaults(guide_weight=0.0)
        self.set_defaults(ddp_broadcast_buffers=False, ddp_find_unused_parameters=False)  # Both would only cost time.

    def _check(self) -> None:
        super()._check()
        if self.backbone not in BACKBONE_MODES:
            raise ValueError(f"backbone={self.backbone!r}; use one of {', '.join(BACKBONE_MODES)}")
        losses = set(self.loss_names())
        if not losses or not losses.issubset(LOSSES):
            raise ValueError(f"losses={self.losses!r}; use one or more of {','.join(LOSSES)}")
        self._check_positive("lora_rank", "max_eval_pairs", "lm_weight")
        self._check_not_negative("guide_weight", "source_lm_weight", "loop_weight", "text_length")
        if self.guide_weight and not self._can_guide:
            raise ValueError("guide_weight does nothing without the lexicon and the context loss; drop it, or use both")
        if self.loop_weight and "lm" not in losses:
            raise ValueError("loop_weight does nothing without the lm loss; drop it, or use that loss")
        self._check_shares("label_smoothing_factor", "alignment_share", "polish_share")
        if self.alignment_share + self.polish_share > 1:
            raise ValueError("alignment_share and polish_share add up to more than 1; lower one of them")
        self._check_best_metric("target_perplexity", "source_perplexity", "context_r1", "sense_r1")
        self.pair_filter()  # It checks its own settings.
