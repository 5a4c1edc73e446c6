"""How many features a language has, how strong they are, and whether other languages use them (section 5).

`sae_quality` asks the same of a new SAE, on sentences that it was not trained on. Everywhere, `threshold` is the
paper's tau: the share of the samples in which a feature must be active.

Shapes: S sentences, F features.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from acros_common.results import Result
from langfir.activations.store import TARGET, ActivationStore, TextSet
from langfir.analysis.plots import Point, as_result
from langfir.benchmark.experiment import Experiment
from langfir.methods.equations import NoDirection, frequent, is_specific, specific_features
from langfir.sae import ResidualSAE

RANDOM = TextSet("random")

SAMPLE_SIZES = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
RANKS_SHOWN = 10


class Encodings:
    """The feature activations of a language's construction set at `layer`.

    Attributes:
        target: of its sentences, (S,F).
        random: of a sequence of random tokens for each, (S,F).
    """

    def __init__(self, experiment: Experiment, language: str, layer: int) -> None:
        sae = experiment.saes.at(layer, experiment.model)
        store = experiment.activations[language]
        self.target = sae.encode(store.at(TARGET, layer).means)
        self.random = sae.encode(store.at(RANDOM, layer).means)

    def specific(self, threshold: float) -> list[int]:
        """Return the language-specific features, strongest first. There may be none."""
        try:
            features = specific_features(self.target, self.random, threshold)
        except NoDirection:
            return []
        return [feature.index for feature in features]

    def consistent(self, threshold: float) -> list[int]:
        """Return the features that are active in a share `threshold` of the sentences, specific or not."""
        return frequent(self.target, threshold).nonzero()[:, 0].tolist()

    def counts(self, threshold: float, sentences: int | None = None) -> dict[str, float | None]:
        """Return the figures that `feature_counts` describes, from the first so many `sentences`; by default all."""
        target = self.target[:sentences]
        random = self.random[:sentences]
        consistent = frequent(target, threshold)
        agnostic = frequent(random, threshold)
        specific = is_specific(target, random, threshold)
        return {
            "consistent": int(consistent.sum()),
            "agnostic": int(agnostic.sum()),
            "specific": int(specific.sum()),
            "overlap": _mean(agnostic[consistent]),
            "activation": _mean(target[:, specific]),
        }

    def mean_activation(self, features: int | list[int]) -> float | None:
        """Return the mean activation of one or several features over the sentences, or None for an empty list."""
        return _mean(self.target[:, features])


def _mean(values: Tensor) -> float | None:
    return values.float().mean().item() if values.numel() else None


def read_layers(experiment: Experiment, layers: Sequence[int]) -> None:
    """Cache what `Encodings` needs at all of `layers`, with one pass over each language's texts."""
    for store in experiment.activations.values():
        store.prepare(itertools.product((TARGET, RANDOM), layers))


def feature_counts(experiment: Experiment, layer: int, layers: Sequence[int], threshold: float = 0.8) -> Result:
    """Return the sizes of the three sets of features by sample size, threshold and layer (Figures 2, 6, 8 and 9).

    `consistent` features are frequent in the language, `agnostic` ones in random tokens, and `specific` ones in the
    first alone. `overlap` is the share of consistent features that are agnostic too, and `activation` the specific
    ones' mean. The sample size and the threshold vary at `layer`, and the layer over `layers`.

    Example:
        >>> feature_counts(experiment, 21, [17, 21]).metrics["de/layer/17"]["specific"]
    """
    read_layers(experiment, [layer, *layers])
    points = []
    for language in experiment.corpus:
        encodings = Encodings(experiment, language, layer)
        available = len(encodings.target)
        sizes = [size for size in SAMPLE_SIZES if size < available] + [available]
        series: dict[str, dict[float, dict[str, float | None]]] = {
            "sentences": {size: encodings.counts(threshold, size) for size in sizes},
            "threshold": {other: encodings.counts(other) for other in THRESHOLDS},
            "layer": {other: Encodings(experiment, language, other).counts(threshold) for other in layers},
        }
        for factor, by_value in series.items():
            for value, counts in by_value.items():
                points.append(Point({"language": language, "by": factor, "value": value}, counts))
    return as_result("feature-counts", points, experiment, layer=layer, threshold=threshold)


def dominance(experiment: Experiment, layer: int, threshold: float = 0.8) -> Result:
    """Return the mean activation of each language's ten strongest specific features at `layer` (Figure 3a)."""
    points = []
    for language in experiment.corpus:
        encodings = Encodings(experiment, language, layer)
        strongest = encodings.specific(threshold)[:RANKS_SHOWN]
        for rank, feature in enumerate(strongest, 1):
            figures = {"feature": feature, "activation": encodings.mean_activation(feature)}
            points.append(Point({"language": language, "rank": rank}, figures))
    return as_result("dominance", points, experiment, layer=layer, threshold=threshold)


def selectivity(experiment: Experiment, layer: int, threshold: float = 0.8) -> Result:
    """Return the mean activation of each language's top feature at `layer` on every language's text (Figure 3b).

    The owner "shared" stands for the features that are frequent in some language, and specific to none (Figure 7).
    """
    by_language = {language: Encodings(experiment, language, layer) for language in experiment.corpus}
    features_of = {}
    consistent: set[int] = set()
    owned: set[int] = set()
    for language, encodings in by_language.items():
        specific = encodings.specific(threshold)
        features_of[language] = specific[:1]
        owned.update(specific)
        consistent.update(encodings.consistent(threshold))
    features_of["shared"] = sorted(consistent - owned)

    points = []
    for owner, features in features_of.items():
        for language, encodings in by_language.items():
            figures = {"activation": encodings.mean_activation(features)}
            points.append(Point({"features_of": owner, "language": language}, figures))
    return as_result("selectivity", points, experiment, layer=layer, threshold=threshold, features=features_of)


@dataclass(frozen=True)
class SAEQuality:
    """An SAE's figures on held-out text. `str()` gives them as a report.

    Attributes:
        dead_features: how many were active on none of the `tokens`.
        specific: for each language, the features that LangFIR finds for it.
    """

    layer: int
    width: int
    tokens: int
    variance_explained: float
    dead_features: int
    specific: Mapping[str, list[int]]

    def own(self, language: str) -> list[int]:
        """Return those of a language's specific features that no other language has."""
        owners = Counter(feature for features in self.specific.values() for feature in features)
        return [feature for feature in self.specific[language] if owners[feature] == 1]

    def __str__(self) -> str:
        lines = [
            f"layer {self.layer}: {self.variance_explained:.0%} of the variance explained, and {self.dead_features} "
            f"of {self.width} features dead, on {self.tokens:,} tokens"
        ]
        for language, features in self.specific.items():
            lines.append(f"  {language}: {len(features)} specific features, {len(self.own(language))} its own")
        return "\n".join(lines)


def sae_quality(sae: ResidualSAE, languages: Mapping[str, ActivationStore], threshold: float = 0.8) -> SAEQuality:
    """Return the figures of `sae` on each language's sentences. `threshold` is the paper's tau."""
    specific = {}
    for language, store in languages.items():
        target, random = (sae.encode(store.at(texts, sae.layer).means) for texts in (TARGET, RANDOM))
        specific[language] = is_specific(target, random, threshold).nonzero()[:, 0].tolist()

    tokens = torch.cat([store.at(TARGET, sae.layer).tokens for store in languages.values()])
    is_alive = torch.stack([sae.encode(batch).gt(0).any(0) for batch in tokens.split(1024)]).any(0)
    dead_features = int((~is_alive).sum())
    return SAEQuality(sae.layer, len(is_alive), len(tokens), sae.variance_explained(tokens), dead_features, specific)
