"""How many features a language has, how strong they are, and whether other languages use them (section 5).

Shapes: S sentences, F features.
"""

from collections.abc import Sequence

from torch import Tensor

from acros_common.results import Result
from langfir.activations.store import TARGET, TextSet
from langfir.analysis.points import Point, as_result
from langfir.benchmark.experiment import Experiment
from langfir.methods.equations import NoDirection, frequent, specific_features

SAMPLE_SIZES = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
RANKS = 10
RANDOM = TextSet("random")


class Encodings:
    """A language's sentences, and their random counterparts, in one layer's SAE: two of (S,F)."""

    def __init__(self, experiment: Experiment, language: str, layer: int) -> None:
        sae, activations = experiment.saes.at(layer, experiment.model), experiment.activations[language]
        self.own, self.chance = (sae.encode(activations.at(texts, layer).means) for texts in (TARGET, RANDOM))

    def specific(self, threshold: float) -> list[int]:
        """Strongest first."""
        try:
            return [feature.index for feature in specific_features(self.own, self.chance, threshold)]
        except NoDirection:
            return []

    def counts(self, threshold: float, sentences: int | None = None) -> dict[str, float | None]:
        consistent, agnostic = (frequent(side[:sentences], threshold) for side in (self.own, self.chance))
        specific = consistent & ~agnostic
        return {
            "consistent": int(consistent.sum()),
            "agnostic": int(agnostic.sum()),
            "specific": int(specific.sum()),
            "overlap": _mean(agnostic[consistent]),
            "activation": _mean(self.own[:sentences, specific]),
        }


def read_layers(experiment: Experiment, layers: Sequence[int]) -> None:
    for activations in experiment.activations.values():
        activations.prepare((texts, layer) for texts in (TARGET, RANDOM) for layer in layers)


def feature_counts(experiment: Experiment, layer: int, layers: Sequence[int], threshold: float = 0.8) -> Result:
    """The sizes of the three sets of features by sample size, threshold and layer (Figures 2, 6, 8 and 9).

    `overlap` is the share of consistent features that random tokens have too, and `activation` the specific ones' mean.
    """
    read_layers(experiment, [layer, *layers])
    points: list[Point] = []
    for language in experiment.corpus:
        here = Encodings(experiment, language, layer)
        series: dict[str, dict[float, dict[str, float | None]]] = {
            "sentences": {n: here.counts(threshold, n) for n in (*SAMPLE_SIZES, len(here.own)) if n <= len(here.own)},
            "threshold": {value: here.counts(value) for value in THRESHOLDS},
            "layer": {value: Encodings(experiment, language, value).counts(threshold) for value in layers},
        }
        for by, figures in series.items():
            points += [({"language": language, "by": by, "value": value}, figures[value]) for value in figures]
    return as_result("feature-counts", points, experiment, layer=layer, threshold=threshold)


def dominance(experiment: Experiment, layer: int, threshold: float = 0.8) -> Result:
    """The mean activation of each language's strongest specific features (Figure 3a)."""
    points: list[Point] = []
    for language in experiment.corpus:
        here = Encodings(experiment, language, layer)
        for rank, feature in enumerate(here.specific(threshold)[:RANKS], 1):
            figures = {"feature": feature, "activation": _mean(here.own[:, feature])}
            points.append(({"language": language, "rank": rank}, figures))
    return as_result("dominance", points, experiment, layer=layer, threshold=threshold)


def selectivity(experiment: Experiment, layer: int, threshold: float = 0.8) -> Result:
    """Each language's top feature on every language's text (Figure 3b), and those that no language owns (Figure 7)."""
    encodings = {language: Encodings(experiment, language, layer) for language in experiment.corpus}
    specific = {language: here.specific(threshold) for language, here in encodings.items()}
    common = {index for here in encodings.values() for index in frequent(here.own, threshold).nonzero()[:, 0].tolist()}
    groups = {language: features[:1] for language, features in specific.items()}
    groups["shared"] = sorted(common.difference(*specific.values()))
    points = (
        ({"features_of": owner, "language": language}, {"activation": _mean(here.own[:, features])})
        for owner, features in groups.items()
        for language, here in encodings.items()
    )
    return as_result("selectivity", points, experiment, layer=layer, threshold=threshold, features=groups)


def _mean(values: Tensor) -> float | None:
    return values.float().mean().item() if values.numel() else None
