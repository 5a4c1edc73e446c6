"""Choose among settings by their scores on validation sentences, never on the test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from acros_common.results import Result
from langfir.activations.identity import identity_of
from langfir.benchmark.experiment import Experiment
from langfir.methods import UNSTEERED, Setting
from langfir.metrics import Score
from langfir.vector.steering_vector import SteeringVector

TUNING_LANGUAGES = ("zh", "es", "fr", "de")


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
