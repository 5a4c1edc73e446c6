"""From a user's sentences to a vector, with whatever they leave out chosen for them."""

import itertools
import random
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data import read_texts
from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from acros_common.models.checks import require_head
from langfir.activations.identity import identity_of
from langfir.activations.layers import layer_at
from langfir.activations.store import TARGET, ActivationStore, LayerSummary
from langfir.discovery import calibration
from langfir.discovery.promoted_tokens import with_promoted_tokens
from langfir.methods import Setting, vector_from
from langfir.methods.contrast import check_contrast
from langfir.sae import ResidualSAE, SAESource, load_sae
from langfir.vector import SteeringVector

DEPTHS = (0.5, 0.6, 0.7, 0.8)
# Of the residuals' spread about their mean. In some families the norm itself is mostly a constant.
SCALE_SHARES = (0.3, 0.5, 0.75, 1.05, 1.5)
FEWEST_TO_CALIBRATE = 10
HELD_OUT_SHARE = 0.2
WEAK_SCORE = 0.25


def discover(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sentences: Iterable[str],
    language: str,
    sae: SAESource | None = None,
    layer: int | None = None,
    scale: float | None = None,
    *,
    relative_scale: float | None = None,
    sae_id: str | None = None,
    contrast: Iterable[str] | None = None,
    threshold: float = 0.8,
    top_k: int = 100,
    max_sentences: int = 100,
    seed: int = 0,
    revision: str | None = None,
    progress: bool = True,
) -> SteeringVector:
    """Make a vector that steers `model` into the language of `sentences`.

    Args:
        sentences: anything that `acros.read_texts` takes. The first `max_sentences` are used.
        language: its code, such as de, deu or deu_Latn.
        sae, sae_id: anything that `load_sae` takes; the layer is then the SAE's. With no SAE, the direction is the
            sentences' mean residual less that of random tokens.
        contrast: sentences of the language to steer away from, in place of random tokens. This is the DiffMean
            baseline, and takes no SAE.
        layer, scale: what is not given is chosen on a held-out fifth of the sentences.
        relative_scale: instead of `scale`, a share of the median residual norm; 0.3 to 0.6 is usual.
        threshold: tau, the share of samples in which a feature must be active.
        top_k: the most features in the direction.
        seed: for the random tokens and the held-out sentences.
        revision: the model's, for the record. By default it is read from the Hub cache.

    Example:
        >>> german = discover(model, tokenizer, "german.txt", language="de")
        >>> with german.apply(model):
        ...     model.generate(**inputs)
    """
    require_head(model)
    language = language_code(language)
    if scale is not None and relative_scale is not None:
        raise ValueError("scale and relative_scale are both given; give one")
    if not 0 < threshold <= 1 or top_k < 1 or max_sentences < 1:
        raise ValueError(
            f"threshold={threshold}, top_k={top_k}, max_sentences={max_sentences}; use a share up to 1 and two counts"
        )
    texts = list(itertools.islice(read_texts(sentences), max_sentences))
    others = [] if contrast is None else list(itertools.islice(read_texts(contrast), len(texts)))
    check_contrast(texts, others)
    if sae is not None and others:
        raise ValueError("sae and contrast are both given; LangFIR contrasts with random tokens, so give one")

    method = "diffmean" if others else "sae-free"
    loaded_sae = None
    if sae is not None:
        method = "langfir"
        loaded_sae = load_sae(sae, sae_id, layer)
        loaded_sae.check_fits(model)
        layer = loaded_sae.layer

    random.Random(seed).shuffle(texts)
    activations = ActivationStore(
        model, tokenizer, texts, others, progress=language if progress else None, tokens_kept=None
    )
    setting = Setting(method, top_k=top_k, threshold=threshold, seed=seed)
    search = _Search(activations, texts, language, setting, loaded_sae, layer, scale, relative_scale)
    vector = with_promoted_tokens(model, tokenizer, search.run(progress), loaded_sae)
    return replace(vector, **identity_of(model, revision))


@dataclass(frozen=True)
class _Search:
    """One call of `discover`. A `layer` of None is to be chosen, and so is the scale if neither kind is given."""

    activations: ActivationStore
    sentences: list[str]
    language: str
    setting: Setting
    sae: ResidualSAE | None
    layer: int | None
    scale: float | None
    relative_scale: float | None

    @property
    def scale_is_free(self) -> bool:
        return self.scale is None and self.relative_scale is None

    def run(self, progress: bool) -> SteeringVector:
        calibrates = self.layer is None or self.scale_is_free
        if calibrates and len(self.sentences) < FEWEST_TO_CALIBRATE:
            raise ValueError(
                f"choosing a layer and scale takes {FEWEST_TO_CALIBRATE} sentences or more, and there are "
                f"{len(self.sentences)}; give about 100, one a line, or set both"
            )
        model = self.activations.model
        layers = sorted({layer_at(model, depth) for depth in DEPTHS}) if self.layer is None else [self.layer]
        self.activations.prepare(need for layer in layers for need in self._setting_at(layer).needs(model))

        record = self._record()
        vector = self._candidates(layers[0])[0]  # If there is no direction, fail before the long work.
        if calibrates:
            best, record["calibration"] = self._calibrate(layers, progress)
            if calibration.uses_chat(self.activations.tokenizer):
                record["calibrated_on"] = "chat"
            vector = replace(self._candidates(best.layer)[0], scale=best.scale)
        return replace(vector, settings=record)

    def _record(self) -> JsonObject:
        record: JsonObject = {"sentences": len(self.sentences), "seed": self.setting.seed}
        if self.sae is not None:
            explained = self.sae.variance_explained(self.activations.at(TARGET, self.sae.layer).tokens)
            record["threshold"] = self.setting.threshold
            record["top_k"] = self.setting.top_k
            record["variance_explained"] = round(explained, 4)
        return record

    def _calibrate(self, layers: list[int], progress: bool) -> tuple[SteeringVector, list[JsonObject]]:
        fitted = round((1 - HELD_OUT_SHARE) * len(self.sentences))
        best, tried = calibration.choose(
            self.activations.model,
            self.activations.tokenizer,
            candidates=[candidate for layer in layers for candidate in self._candidates(layer, fitted)],
            sentences=self.sentences[:fitted],
            held_out=self.sentences[fitted:],
            free_scale=self.scale_is_free,
            progress=progress,
        )
        if max(row["score"] for row in tried if row["finalist"]) < WEAK_SCORE:
            warnings.warn(
                f"no layer and scale made this model write text like your {self.language} sentences; it may not know "
                f"the language well enough{', or try without the SAE' if self.sae else ''}",
                stacklevel=4,
            )
        return best, tried

    def _setting_at(self, layer: int, sentences: int | None = None) -> Setting:
        return replace(self.setting, layer=layer, sentences=sentences)

    def _candidates(self, layer: int, sentences: int | None = None) -> list[SteeringVector]:
        """Return the direction of the first `sentences`, or of all, at each scale in question."""
        vector = vector_from(self.activations, self.language, self._setting_at(layer, sentences), self.sae)
        return [replace(vector, scale=scale) for scale in self._scales(self.activations.at(TARGET, layer))]

    def _scales(self, residuals: LayerSummary) -> list[float]:
        if self.scale is not None:
            return [self.scale]
        if self.relative_scale is not None:
            return [self.relative_scale * residuals.norm.item()]
        return [share * residuals.spread.item() for share in SCALE_SHARES]
