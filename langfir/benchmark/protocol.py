"""The paper's protocol: choose each method's setting on validation sentences, then score it on every test set.

Nothing is ever chosen by a test sentence.
"""

import statistics
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

from acros_common.data.pairs import Pair
from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from acros_common.results import Result
from langfir.activations.identity import identity_of
from langfir.benchmark.experiment import Cell, Experiment
from langfir.benchmark.grid import GRIDS, Grid
from langfir.methods import METHODS, UNSTEERED, WITH_SAE, Setting
from langfir.metrics import Score
from langfir.vector.steering_vector import SteeringVector

TUNING_LANGUAGES = ("zh", "es", "fr", "de")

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


def tuning_languages(experiment: Experiment, asked: Sequence[str] | None = None) -> list[str]:
    """Return the codes of `asked`. By default, the paper's four; if the corpus lacks one of them, its first four."""
    available = [language for language in experiment.corpus if language != "en"]
    wanted = [language_code(language) for language in asked or TUNING_LANGUAGES]
    if set(wanted) <= set(available):
        return wanted
    if asked:
        raise ValueError(
            f"cannot tune on {', '.join(wanted)} with sentences of {', '.join(available)}; choose among those"
        )
    return available[: len(TUNING_LANGUAGES)]


def tune(
    experiment: Experiment, candidates: Mapping[str, Sequence[Setting]], languages: Sequence[str]
) -> tuple[dict[str, Setting], list[JsonObject]]:
    """Return the best setting for each name in `candidates`, and the validation figures of all that were tried.

    The best has the highest mean ACC x BLEU over `languages`. A name's only candidate wins without being tried.
    """
    contenders: list[Setting] = []
    for settings in candidates.values():
        if len(settings) > 1:
            contenders += settings
    scores = experiment.mean_scores(contenders, languages, "validation", resamples=0)
    best = {}
    for name, settings in candidates.items():
        best[name] = _best_of(settings, scores) if len(settings) > 1 else settings[0]
    tried = [{"method": setting.method, **setting.changes(), **score.figures()} for setting, score in scores.items()]
    return best, tried


def best_vectors(experiment: Experiment, result: Result, data: str = "data") -> list[SteeringVector]:
    """Return, for each language, the vector of the tuned method that does best on its own validation sentences.

    `result` is from `run_benchmark`, and `data` is the name of `experiment` in it. A language for which no method finds
    a direction is left out.
    """
    chosen = result.settings["chosen"][data]
    settings = [Setting(method, **values) for method, values in chosen.items() if method not in UNSTEERED]
    identity = identity_of(experiment.model)
    vectors = []
    for language in result.settings["languages"]:
        cells = experiment.cells(settings, language, "validation")
        scores = {
            setting: experiment.score(cell, language, "validation", resamples=0)
            for setting, cell in cells.items()
            if "failure" not in cell
        }
        if not scores:
            continue
        best = _best_of(list(scores), scores)
        vector = experiment.vector(best, language)
        if vector is not None:
            recorded = {**vector.settings, "validation": scores[best].figures()}
            vectors.append(replace(vector, settings=recorded, **identity))
    return vectors


def _best_of(settings: Sequence[Setting], scores: Mapping[Setting, Score]) -> Setting:
    """Return the setting with the highest ACC x BLEU. A tie goes to the higher ACC, and then to the earlier one."""
    return max(settings, key=lambda setting: (scores[setting]["acc_x_bleu"], scores[setting]["acc"]))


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
