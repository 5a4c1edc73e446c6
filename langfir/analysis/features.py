"""How many features a language has, how strong they are, and whether other languages use them (section 5).

In each function, `threshold` is the paper's tau: the share of the samples in which a feature must be active.
"""

from collections.abc import Sequence

from acros_common.results import Result
from langfir.analysis.encodings import Encodings, read_layers
from langfir.analysis.points import Point, as_result
from langfir.benchmark.experiment import Experiment

SAMPLE_SIZES = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
RANKS_SHOWN = 10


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
