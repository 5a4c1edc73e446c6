"""Choose each method's setting on validation sentences of a few languages, then score it on every test set."""

import statistics
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from acros_common.data.pairs import Pair
from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from acros_common.results import Result
from langfir.benchmark.experiment import Cell, Experiment
from langfir.benchmark.grid import GRIDS, Grid
from langfir.benchmark.tuning import tune, tuning_languages
from langfir.methods import METHODS, WITH_SAE, Setting
from langfir.metrics import Score

REFERENCE_METHOD = "diffmean"  # The paper's strongest baseline.
FAR_SHORTER = 0.3  # of a reference's characters


class _Trial(NamedTuple):
    """The tuned methods on one language's test sentences of one data set. `cells` and `scores` are by method."""

    data: str
    language: str
    pairs: list[Pair]
    cells: dict[str, Cell]
    scores: dict[str, Score]


def run_benchmark(
    experiments: Experiment | Mapping[str, Experiment],
    methods: Sequence[str] | None = None,
    grid: Grid = GRIDS["paper"],
    tune_on: Sequence[str] | None = None,
    languages: Sequence[str] | None = None,
) -> Result:
    """Tune each method, and return its test scores and outputs, as in the paper's Table 1.

    The result's `metrics` has the keys METHOD, METHOD/LANGUAGE and METHOD/LANGUAGE/DATA. If DiffMean is among the
    methods, each also has `lead`, `lead_low` and `lead_high`: its ACC x BLEU less DiffMean's, with a paired interval.

    Args:
        experiments: one, or several by their data sets' names. Those are tuned apart and then averaged.
        methods: by default, all that the SAEs at hand allow.
        grid: the settings to try.
        tune_on: the languages whose validation sentences choose the settings; by default zh, es, fr and de.
        languages: those to test; by default the corpus's.

    Example:
        >>> experiment = Experiment(model, tokenizer, read_corpus("flores-plus", ["de", "fr"]), cache_dir="cache")
        >>> result = run_benchmark(experiment, ["none", "diffmean"], GRIDS["coarse"])
        >>> result.metrics["diffmean/de"]["acc_x_bleu"]
    """
    if isinstance(experiments, Experiment):
        experiments = {"data": experiments}
    first = next(iter(experiments.values()))
    languages = _languages_to_test(first, languages)
    methods = _methods_to_test(first, methods)
    candidates = {method: grid.settings(method, first.model, first.saes.layers) for method in methods}
    tune_on = tuning_languages(first, tune_on)

    chosen = {}
    search = {}
    trials = []
    for data, experiment in experiments.items():
        best, tried = tune(experiment, candidates, tune_on)
        chosen[data] = {method: setting.changes() for method, setting in best.items()}
        search[data] = tried
        trials += [_run_trial(experiment, data, language, best) for language in languages]

    rows = [row for trial in trials for row in _sentence_rows(trial)]
    settings = {
        **first.describe(),
        "methods": methods,
        "languages": languages,
        "tuned_on": tune_on,
        "grid": asdict(grid),
        "chosen": chosen,
        "search": search,
        "failures": _failures(trials),
    }
    return Result("language-control", _mean_figures(trials), rows, settings)


def _languages_to_test(experiment: Experiment, asked: Sequence[str] | None) -> list[str]:
    languages = list(dict.fromkeys(map(language_code, asked or experiment.corpus)))
    if "en" in languages or not set(languages) <= set(experiment.corpus):
        raise ValueError(f"languages={languages}; the benchmark translates from English into languages of its corpus")
    return languages


def _methods_to_test(experiment: Experiment, asked: Sequence[str] | None) -> list[str]:
    lacking_sae = () if experiment.saes else WITH_SAE
    if not asked:
        return [method for method in METHODS if method not in lacking_sae]
    for method in asked:
        if method in lacking_sae:
            raise ValueError(f"{method} needs an SAE; give --sae, which `langfir train-sae` can make")
    return list(dict.fromkeys(asked))


def _run_trial(experiment: Experiment, data: str, language: str, settings: Mapping[str, Setting]) -> _Trial:
    by_setting = experiment.cells(list(settings.values()), language, "test")
    cells = {method: by_setting[setting] for method, setting in settings.items()}
    scores = {method: experiment.score(cell, language, "test") for method, cell in cells.items()}
    trial = _Trial(data, language, experiment.corpus[language].test, cells, scores)
    _warn_if_short(trial)
    return trial


def _warn_if_short(trial: _Trial) -> None:
    """A few words in the right language give a perfect ACC, and translate nothing."""
    short = []
    for method, cell in trial.cells.items():
        outputs = zip(cell["outputs"], trial.pairs, strict=True)
        ratios = [len(output) / len(reference) for output, (_, reference) in outputs]
        if "failure" not in cell and statistics.median(ratios) < FAR_SHORTER:
            short.append(method)
    if short:
        example = trial.cells[short[0]]["outputs"][0]
        warnings.warn(
            f"{trial.language}: the outputs of {', '.join(short)} are far shorter than their references, such as "
            f"{example!r}, so their ACC says little; try another --prompt, or raise --max_new_tokens",
            stacklevel=2,
        )


def _sentence_rows(trial: _Trial) -> list[JsonObject]:
    """Return a row for each test sentence, with each method's output and whether that is in the language."""
    rows = []
    for index, (source, reference) in enumerate(trial.pairs):
        row = {
            "id": f"{trial.data}/{trial.language}/{index}",
            "source": source,
            "reference": reference,
            "outputs": {method: cell["outputs"][index] for method, cell in trial.cells.items()},
            "scores": {method: int(score.successes[index]) for method, score in trial.scores.items()},
        }
        rows.append(row)
    return rows


def _failures(trials: Sequence[_Trial]) -> dict[str, str]:
    """Return why no direction was found, by METHOD/LANGUAGE/DATA."""
    failures = {}
    for trial in trials:
        for method, cell in trial.cells.items():
            if "failure" in cell:
                failures[f"{method}/{trial.language}/{trial.data}"] = cell["failure"]
    return failures


def _mean_figures(trials: Sequence[_Trial]) -> dict[str, JsonObject]:
    """Return the figures by METHOD, then by METHOD/LANGUAGE, then by METHOD/LANGUAGE/DATA."""
    scores: dict[str, list[Score]] = {}
    references: dict[str, list[Score]] = {}
    for key in ("{method}", "{method}/{language}", "{method}/{language}/{data}"):
        for trial in trials:
            for method, score in trial.scores.items():
                name = key.format(method=method, language=trial.language, data=trial.data)
                scores.setdefault(name, []).append(score)
                if REFERENCE_METHOD in trial.scores:
                    references.setdefault(name, []).append(trial.scores[REFERENCE_METHOD])
    return {name: _figures(scores[name], references.get(name)) for name in scores}


def _figures(scores: Sequence[Score], references: Sequence[Score] | None) -> JsonObject:
    mean = Score.mean(scores)
    if not references:
        return mean.figures()
    lead, low, high = mean.lead_over(Score.mean(references), "acc_x_bleu")
    return {**mean.figures(), "lead": lead, "lead_low": low, "lead_high": high}
