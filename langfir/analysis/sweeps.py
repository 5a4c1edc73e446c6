"""Vary one of LangFIR's settings at a time, around those that validation chose (section 6.4, appendix D)."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from acros_common.json_types import JsonObject
from acros_common.results import Result
from langfir.analysis.plots import Point, as_result
from langfir.benchmark.experiment import Experiment
from langfir.benchmark.grid import GRIDS, Grid
from langfir.benchmark.protocol import tune, tuning_languages
from langfir.methods import Setting
from langfir.metrics import FIGURES, Score

#: The values to try for each factor, which is a field of `Setting`. The layers and scales are the grid's.
SWEEPS: dict[str, Sequence[float]] = {
    "top_k": (1, 2, 5, 10, 100),
    "sentences": (10, 20, 50, 100),
    "filtered": (True, False),
    "layer": (),
    "scale": (),
    "threshold": (0.2, 0.4, 0.6, 0.8, 0.9, 1.0),
    "random_length": (0.25, 0.5, 1.0, 1.5, 2.0),
    "seed": (0, 1, 2),
}


def sweep(
    experiment: Experiment,
    factors: Sequence[str] = tuple(SWEEPS),
    grid: Grid = GRIDS["paper"],
    tune_on: Sequence[str] | None = None,
    languages: Sequence[str] | None = None,
) -> Result:
    """Return LangFIR's test scores, as means over `languages`, while each of `factors` varies alone.

    The other hyperparameters stay at the best of `grid` on the validation sentences of `tune_on`. As in the paper, the
    variant without the random-token filter is tuned afresh.

    Example:
        >>> sweep(experiment, ["top_k"]).metrics["top_k/2"]["acc_x_bleu"]
    """
    if not set(factors) <= set(SWEEPS):
        raise ValueError(f"factors={list(factors)}; use some of {', '.join(SWEEPS)}")
    corpus = experiment.only(languages or experiment.corpus).corpus
    languages = [language for language in corpus if language != "en"]
    if not languages:
        raise ValueError("the sweeps translate from English; give another language too")

    candidates = {"filtered": grid.settings("langfir", experiment.model, experiment.saes.layers)}
    if "filtered" in factors:
        candidates["unfiltered"] = [replace(setting, filtered=False) for setting in candidates["filtered"]]
    chosen, _ = tune(experiment, candidates, tuning_languages(experiment, tune_on))

    variants: dict[tuple[str, float], Setting] = {}
    for factor in factors:
        for value in _values_of(factor, experiment, grid):
            change: JsonObject = {factor: value}
            variants[factor, value] = replace(chosen["filtered"], **change)
    if "filtered" in factors:
        variants["filtered", False] = chosen["unfiltered"]
    scores = experiment.mean_scores(list(variants.values()), languages, "test")

    points = []
    for (factor, value), setting in variants.items():
        points.append(Point({"by": factor, "value": value}, scores[setting].figures()))
    hyperparameters = {name: setting.changes() for name, setting in chosen.items()}
    result = as_result("sweeps", points, experiment, languages=languages, chosen=hyperparameters)
    if "seed" in factors:
        by_seed = [scores[variants["seed", seed]] for seed in SWEEPS["seed"]]
        result.metrics.update(_summarise_seeds(by_seed))
    return result


def _values_of(factor: str, experiment: Experiment, grid: Grid) -> Sequence[float]:
    if factor == "layer":
        return grid.layers_of(experiment.model, experiment.saes.layers)
    if factor == "scale":
        return grid.absolute_scales or grid.scales
    if factor == "sentences":
        splits = next(iter(experiment.corpus.values()))
        available = len(splits.construction)
        smaller = [size for size in SWEEPS["sentences"] if size < available]
        return [*smaller, available]
    return SWEEPS[factor]


def _summarise_seeds(scores: Sequence[Score]) -> dict[str, JsonObject]:
    means = {}
    deviations = {}
    for figure in FIGURES:
        values = [score[figure] for score in scores]
        means[figure] = statistics.fmean(values)
        deviations[figure] = statistics.stdev(values)
    return {"seed/mean": means, "seed/deviation": deviations}
