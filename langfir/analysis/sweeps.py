"""Vary one of LangFIR's settings at a time, around those that validation chose (section 6.4, appendix D)."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from acros_common.results import Result
from langfir.analysis.points import as_result
from langfir.benchmark.experiment import Experiment
from langfir.benchmark.grid import GRIDS, Grid
from langfir.benchmark.metrics import FIGURES
from langfir.benchmark.protocol import tune, tuning_languages

#: The layers and scales are the grid's.
SWEEPS: dict[str, Sequence[Any]] = {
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
    """Test scores, as means over the languages. As in the paper, the variant without the filter is tuned afresh."""
    if not set(factors) <= set(SWEEPS):
        raise ValueError(f"factors={list(factors)}; use some of {', '.join(SWEEPS)}")
    languages = [language for language in experiment.only(languages or experiment.corpus).corpus if language != "en"]
    if not languages:
        raise ValueError("the sweeps translate from English; give another language too")
    candidates = {"filtered": grid.settings("langfir", experiment.model, experiment.saes.layers)}
    if "filtered" in factors:
        candidates["unfiltered"] = [replace(setting, filtered=False) for setting in candidates["filtered"]]
    chosen, _ = tune(experiment, candidates, tuning_languages(experiment, tune_on))

    available = len(next(iter(experiment.corpus.values())).construction)
    values = {
        **SWEEPS,
        "sentences": [*(size for size in SWEEPS["sentences"] if size < available), available],
        "layer": grid.layers_of(experiment.model, experiment.saes.layers),
        "scale": grid.absolute_scales or grid.scales,
    }
    settings = {(f, value): replace(chosen["filtered"], **{f: value}) for f in factors for value in values[f]}
    if "filtered" in factors:
        settings["filtered", False] = chosen["unfiltered"]
    scores = experiment.mean_scores(list(settings.values()), languages, "test")
    points = (({"by": f, "value": value}, scores[setting].figures()) for (f, value), setting in settings.items())
    noted = {name: setting.changes() for name, setting in chosen.items()}
    result = as_result("sweeps", points, experiment, languages=languages, chosen=noted)
    if "seed" in factors:
        runs = [scores[settings["seed", seed]] for seed in SWEEPS["seed"]]
        for name, summary in (("seed/mean", statistics.fmean), ("seed/deviation", statistics.stdev)):
            result.metrics[name] = {figure: summary([run[figure] for run in runs]) for figure in FIGURES}
    return result
