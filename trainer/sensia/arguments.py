"""The settings of SENSIA adaptation."""

from dataclasses import dataclass

from acros.trainer.arguments import PathwayArguments, option, preset_option
from acros.trainer.sensia.objective import LOSSES
from acros_common.data.filters import PairFilter
from acros_common.json_types import JsonObject

BACKBONE_MODES = ("full", "lora", "frozen")
QUICK_LORA_RATE = 3e-3  # Adapters need about ten times the rate of whole weights.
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
        "lm_weight": 1.0,
        "lexicon": False,
        "guide_weight": 0.0,
        "source_lm_weight": 0.0,
        "predict_end": False,
    },
    "quick": {
        "max_length": 64,
        "per_device_train_batch_size": 16,
        "gradient_accumulation_steps": 1,
        "learning_rate": 4e-4,
        "sense_learning_rate": 1e-5,
        "gate_learning_rate": 1e-5,
        "weight_decay": 0.0,
        "warmup_steps": 0.05,
        "step_limit": 400,
        "save_steps": 50,
        "num_train_epochs": 2.0,
        "bf16": False,
        "lm_weight": 2.0,
        "lexicon": True,
        "guide_weight": 20.0,
        "source_lm_weight": 1.0,
        "predict_end": True,
    },
}


@dataclass
class SensiaArguments(PathwayArguments):
    """`TrainingArguments`, plus SENSIA's and the filters' settings. What is not given comes from `preset`.

    Example:
        >>> args = SensiaArguments("runs/mine-id", target_language="id", backbone="lora")
        >>> args.max_length, args.learning_rate
        (64, 0.003)
    """

    presets = PRESETS

    backbone: str = option("full", "Train it whole (full), through adapters (lora), or not at all (frozen).")
    lora_rank: int = option(16, "The adapters' rank.")
    losses: str = option(",".join(LOSSES), "Which losses are used; leave some out for a control.")
    lm_weight: float = preset_option("Multiplies the next-token loss's weight in every phase.")
    lexicon: bool | None = preset_option("First solve one sense to match across the pairs.", nargs="?", const=True)
    label_smoothing_factor: float = option(0.05, "Of the target language's next-token loss.")
    alignment_share: float = option(0.2, "The first phase's share of the steps.")
    polish_share: float = option(0.5, "The last phase's share, in which the senses are frozen.")
    per_device_train_batch_size: int = preset_option("Pairs in a batch, on each device. All devices' are negatives.")
    gradient_accumulation_steps: int = preset_option("Batches in an update. They add no negatives.")
    max_eval_pairs: int = option(256, "Evaluate on this many held-out pairs at most.")

    source_language: str = option("en", "The code of the language that the model knows.")
    target_language: str | None = option(None, "The code of the language that it learns.")
    max_length: int = preset_option("Drop pairs with a sentence of more tokens than this.")
    max_length_ratio: float = option(4.0, "Drop pairs in which one side has this many times the other's bytes.")
    max_pairs: int = option(10_000_000, "Stop reading once this many pairs are kept.")
    language_id: str | None = option(None, "Drop pairs in other languages by this fastText model: a file or Hub id.")
    similarity_model: str | None = option(None, "Drop unlike pairs by this sentence-transformers model, such as LaBSE.")
    min_similarity: float = option(0.6, "The least cosine that it must give a pair.")

    guide_weight: float = preset_option("Of the pull of last states towards the lexicon, against the context loss's 1.")
    source_lm_weight: float = preset_option("Of a source token in the next-token loss, against a target token's 1.")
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

    @property
    def _can_guide(self) -> bool:
        return bool(self.lexicon) and "context" in self.loss_names()

    def _apply_preset(self) -> None:
        """The preset is for a whole backbone with a lexicon. Change those of its settings that need them."""
        super()._apply_preset()
        if self.backbone == "lora" and self.preset == "quick":
            self.set_defaults(learning_rate=QUICK_LORA_RATE)
        if not self.lexicon:  # The preset's low rates are there to keep the lexicon.
            self.set_defaults(sense_learning_rate=self.learning_rate, gate_learning_rate=self.learning_rate)
        if "sense" not in self.loss_names():
            self.set_defaults(lexicon=False)
        if self.backbone == "frozen" or not self._can_guide:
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
        self._check_not_negative("guide_weight", "source_lm_weight")
        if self.guide_weight and not self._can_guide:
            raise ValueError("guide_weight does nothing without the lexicon and the context loss; drop it, or use both")
        self._check_shares("label_smoothing_factor", "alignment_share", "polish_share")
        if self.alignment_share + self.polish_share > 1:
            raise ValueError("alignment_share and polish_share add up to more than 1; lower one of them")
        self._check_best_metric("target_perplexity", "source_perplexity", "context_r1", "sense_r1")
        self.pair_filter()  # It checks its own settings.
