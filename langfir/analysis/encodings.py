"""A language's sentences, and random tokens, as the features of one layer's SAE.

Shapes: S sentences, F features.
"""

import itertools
from collections.abc import Sequence

from torch import Tensor

from langfir.activations.store import TARGET, TextSet
from langfir.benchmark.experiment import Experiment
from langfir.methods.equations import NoDirection, frequent, specific_features

RANDOM = TextSet("random")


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
        consistent = frequent(target, threshold)
        agnostic = frequent(self.random[:sentences], threshold)
        specific = consistent & ~agnostic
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


def read_layers(experiment: Experiment, layers: Sequence[int]) -> None:
    """Cache what `Encodings` needs at all of `layers`, with one pass over each language's texts."""
    for store in experiment.activations.values():
        store.prepare(itertools.product((TARGET, RANDOM), layers))


def _mean(values: Tensor) -> float | None:
    return values.float().mean().item() if values.numel() else None
