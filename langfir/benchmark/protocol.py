"""Choose each method's setting on validation sentences of a few languages, then score it on every test set."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from acros_common.languages import language_code
from acros_common.results import Result
from langfir.activations.identity import identity_of, name_of
from langfir.benchmark.experiment import Experiment
from langfir.benchmark.grid import GRIDS, Grid
from langfir.benchmark.metrics import Score
from langfir.methods import METHODS, UNSTEERED, WITH_SAE, Setting
from langfir.vector.steering_vector import SteeringVector

TUNING_LANGUAGES = ("zh", "es", "fr", "de")


def tuning_languages(experiment: Experiment, asked: Sequence[str] | None = None) -> list[str]:
    """By default the paper's four; if the corpus lacks one of them, its first four."""
    known = [language for language in experiment.corpus if language != "en"]
    chosen = [*map(language_code, asked or TUNING_LANGUAGES)]
    if asked and not set(chosen) <= set(known):
        raise ValueError(f"cannot tune on {', '.join(chosen)} with sentences of {', '.join(known)}; choose among those")
    return chosen if set(chosen) <= set(known) else known[: len(TUNING_LANGUAGES)]


def tune(
    experiment: Experiment, candidates: Mapping[str, Sequence[Setting]], languages: Sequence[str]
) -> tuple[dict[str, Setting], list[dict[str, Any]]]:
    """For each name, its candidate with the best mean ACC x BLEU, and the validation scores of all that were tried."""
    tried = [setting for settings in candidates.values() if len(settings) > 1 for setting in settings]
    scores = experiment.mean_scores(tried, languages, "validation", resamples=0)
    best = {
        name: max(settings, key=lambda s: _rank(scores[s])) if len(settings) > 1 else settings[0]
        for name, settings in candidates.items()
    }
    return best, [{"method": s.method, **s.changes(), **score.figures()} for s, score in scores.items()]


def run_benchmark(
    experiments: Experiment | Mapping[str, Experiment],
    methods: Sequence[str] | None = None,
    grid: Grid = GRIDS["paper"],
    tune_on: Sequence[str] | None = None,
    languages: Sequence[str] | None = None,
) -> Result:
    """Several experiments, by their data sets' names, are tuned apart and then averaged, as in the paper's Table 1.

    `methods` defaults to all that the SAEs at hand allow, and `languages` to the corpus's. `metrics` has METHOD,
    METHOD/LANGUAGE and METHOD/LANGUAGE/DATA.
    """
    experiments = {"data": experiments} if isinstance(experiments, Experiment) else experiments
    first = next(iter(experiments.values()))
    methods = list(dict.fromkeys(methods or (m for m in METHODS if first.saes or m not in WITH_SAE)))
    languages = list(dict.fromkeys(map(language_code, languages or first.corpus)))
    if "en" in languages or not set(languages) <= set(first.corpus):
        raise ValueError(f"languages={languages}; the benchmark translates from English into languages of its corpus")
    if needing := next((method for method in methods if method in WITH_SAE and not first.saes), None):
        raise ValueError(f"{needing} needs an SAE; give --sae, which `langfir train-sae` can make")
    candidates = {method: grid.settings(method, first.model, first.saes.layers) for method in methods}
    tune_on = tuning_languages(first, tune_on)

    scores: dict[tuple[str, str, str], Score] = {}
    rows: list[dict[str, Any]] = []
    settings: dict[str, Any] = {"chosen": {}, "search": {}, "failures": {}}
    for data, experiment in experiments.items():
        chosen, settings["search"][data] = tune(experiment, candidates, tune_on)
        settings["chosen"][data] = {method: setting.changes() for method, setting in chosen.items()}
        for language in languages:
            found = experiment.cells(list(chosen.values()), language, "test")
            cells = {method: found[setting] for method, setting in chosen.items()}
            scores |= {(m, language, data): experiment.score(cell, language, "test") for m, cell in cells.items()}
            settings["failures"] |= {f"{m}/{language}/{data}": c["failure"] for m, c in cells.items() if "failure" in c}
            rows += [
                {
                    "id": f"{data}/{language}/{index}",
                    "source": source,
                    "reference": reference,
                    "outputs": {method: cell["outputs"][index] for method, cell in cells.items()},
                    "scores": {method: int(scores[method, language, data].successes[index]) for method in cells},
                }
                for index, (source, reference) in enumerate(experiment.corpus[language].test)
            ]

    groups: dict[str, list[Score]] = {}
    for depth, (key, score) in itertools.product((1, 2, 3), scores.items()):
        groups.setdefault("/".join(key[:depth]), []).append(score)
    metrics = {name: Score.mean(group).figures() for name, group in groups.items()}
    described = {"methods": methods, "languages": languages, "tuned_on": tune_on, "grid": asdict(grid)}
    return Result("language-control", metrics, rows, {**describe(first), **described, **settings})


def describe(experiment: Experiment) -> dict[str, Any]:
    splits = next(iter(experiment.corpus.values()))
    return {
        "model": name_of(experiment.model),
        "dtype": str(experiment.model.dtype).removeprefix("torch."),
        "saes": str(experiment.saes) or None,
        "sizes": {name: len(pairs) for name, pairs in splits._asdict().items()},
        "max_new_tokens": experiment.max_new_tokens,
    }


def best_vectors(experiment: Experiment, result: Result, data: str = "data") -> list[SteeringVector]:
    """For each language, the tuned method that does best on its own validation sentences, not on the test."""
    chosen = result.settings["chosen"][data]
    settings = [Setting(method, **values) for method, values in chosen.items() if method not in UNSTEERED]
    vectors, identity = [], identity_of(experiment.model)
    for language in result.settings["languages"]:
        cells = experiment.cells(settings, language, "validation")
        scores = {s: experiment.score(c, language, "validation", 0) for s, c in cells.items() if "failure" not in c}
        if scores and (vector := experiment.vector(best := max(scores, key=lambda s: _rank(scores[s])), language)):
            noted = {**vector.settings, "validation": scores[best].figures()}
            vectors.append(replace(vector, settings=noted, **identity))
    return vectors


def _rank(score: Score) -> tuple[float, float]:
    return score["acc_x_bleu"], score["acc"]
