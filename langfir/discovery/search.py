"""Search for the layer and the scale of an added vector, where the user has left them out."""

from dataclasses import dataclass, replace

from acros_common.json_types import JsonObject
from langfir.activations.layers import layer_at
from langfir.activations.store import TARGET, ActivationStore, LayerSummary
from langfir.discovery import calibration
from langfir.methods import Setting, vector_from
from langfir.sae import ResidualSAE
from langfir.vector import SteeringVector

DEPTHS = (0.5, 0.6, 0.7, 0.8)
# Of the residuals' spread about their mean. In some families the norm itself is mostly a constant.
SCALE_SHARES = (0.3, 0.5, 0.75, 1.05, 1.5)
FEWEST_TO_CALIBRATE = 10
HELD_OUT_SHARE = 0.2
WEAK_SCORE = 0.25


@dataclass(frozen=True)
class Search:
    """One search. A `layer` of None is to be chosen, and so is the scale if neither kind is given."""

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
        """Return the vector of all the sentences, at the layer and scale that were given or did best."""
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
            raise ValueError(
                f"no layer and scale made this model write text like your {self.language} sentences; it may not know "
                f"the language well enough. Use another model{', or no SAE' if self.sae else ''}, or take the best "
                f"attempt with --layer {best.layer} --scale {best.scale:.4g}"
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
