"""`langfir benchmark` and `langfir analyze`, and the experiments that their shared flags describe."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple, get_args

from acros.loading import load_model
from acros_common.cli.files import check_not_read, check_output
from acros_common.cli.flags import DEVICE_FLAGS, MODEL, NEW_TOKENS, SEED, Flag, Parser, positive
from acros_common.data.texts import preview
from acros_common.extras import require
from acros_common.figures import FIGURE
from acros_common.language_id import LanguageIdentifier
from acros_common.results import RESULT, Result
from langfir import analysis
from langfir.activations.layers import percentile_layer
from langfir.analysis.features import read_layers
from langfir.analysis.plots import plot
from langfir.benchmark import (
    GRIDS,
    LANGUAGES,
    PRESETS,
    Experiment,
    Grid,
    Splits,
    best_vectors,
    markdown_report,
    read_corpus,
    run_benchmark,
)
from langfir.benchmark.experiment import prompt_template
from langfir.benchmark.report import REPORT, figure_table
from langfir.cli.vectors import LANGUAGE_ID, SAE_ID, THRESHOLD
from langfir.methods import METHODS, WITH_SAE
from langfir.sae import LayerSAEs, SAESource
from langfir.vector.storage import check_room
from storage_acros import OWN_NAME, check_file, check_folder, write_text

TESTED_LANGUAGES = Flag("--languages", "Such as de, deu or deu_Latn.", nargs="+", default=LANGUAGES)
OUTPUT_DIR = Flag("--output_dir", "For the results, and by default the cache.")
EXPERIMENT_FLAGS = (
    MODEL,
    Flag("--preset", "One of the paper's models, with its SAEs and scales.", choices=PRESETS),
    Flag("--sae", "SAEs' folders or repositories, a folder of them, or a release.", nargs="+"),
    SAE_ID,
    Flag("--tune_on", "By default zh es fr de, or else the first four languages.", nargs="+"),
    LANGUAGE_ID,
    Flag("--cache_dir", "For finished work, which runs can share."),
    Flag("--sentences", "Pairs that make a vector.", type=positive, default=100),
    Flag("--validation", "Pairs that tune it.", type=positive, default=20),
    Flag("--test", "Pairs that test it.", type=positive, default=100),
    SEED.but("For the choice of pairs."),
    NEW_TOKENS.but("The most tokens in a translation.", default=128),
    Flag("--batch_size", "Translations at a time.", type=positive, default=64),
    Flag("--prompt", "A text with {source} in it, or paper. The default suits chat models; presets use paper."),
    Flag("--grid", "The search space.", choices=GRIDS, default="paper"),
    *(
        Flag(f"--{axis.name}", "In place of the grid's own.", type=get_args(axis.type)[0], nargs="+")
        for axis in fields(Grid)
    ),
    *DEVICE_FLAGS,
)

BENCHMARK_FLAGS = (
    Flag(
        "--data",
        "Folders or Hub ids of FLORES, Tatoeba or WikiMatrix; or flores-plus, tatoeba, wikimatrix.",
        required=True,
        nargs="+",
    ),
    Flag("--methods", "By default all that the SAEs allow.", nargs="+", choices=METHODS),
    Flag("--save_vectors", "Put each language's best in OUTPUT_DIR/vectors.", action="store_true"),
    TESTED_LANGUAGES,
    OUTPUT_DIR.but(default="runs/benchmark"),
    *EXPERIMENT_FLAGS,
)


def benchmark(argv: Sequence[str]) -> None:
    """Compare steering methods on the paper's translation task. Run it again to resume."""
    flags = Parser("langfir benchmark", benchmark.__doc__, BENCHMARK_FLAGS).parse_args(argv)
    _check_result(flags, "results", flags.data)
    check_file(Path(flags.output_dir, "results.md"), REPORT)
    for language in flags.languages if flags.save_vectors else ():
        check_room(Path(flags.output_dir, "vectors"), language)
    experiments, grid = _prepare(flags, flags.data, scores_text=True)
    first_name, first_experiment = next(iter(experiments.items()))
    if not first_experiment.saes and not flags.methods:
        print(f"leaving out {', '.join(WITH_SAE)}, which need --sae; `langfir train-sae` makes one")

    result = run_benchmark(experiments, flags.methods, grid, flags.tune_on, flags.languages)
    path = _save_result(result, flags, "results")
    write_text(path.with_suffix(".md"), markdown_report(result), REPORT)
    print(f"ACC x BLEU\n{figure_table(result)}\nsaved {path}, with its tables (.md) and picture (.png)")

    if flags.save_vectors:
        for vector in best_vectors(first_experiment, result, first_name):
            vector_path = vector.save_pretrained(Path(flags.output_dir, "vectors"))
            print(f"{vector.method}: {vector_path}")


ANALYSES = ("counts", "dominance", "selectivity", "ablation", "sweeps")
DEFAULT_DEPTH = 0.9
ANALYZE_FLAGS = (
    Flag("--data", "As for `langfir benchmark`, but one data set.", required=True),
    Flag("--analyses", "Which to run.", nargs="+", choices=ANALYSES, default=ANALYSES),
    Flag("--sweeps", "What to vary.", nargs="+", choices=analysis.SWEEPS, default=[*analysis.SWEEPS]),
    Flag("--layer", "Where features are studied; by default the SAE nearest 90%% depth.", type=int),
    THRESHOLD,
    TESTED_LANGUAGES.but(default=("en", "pt", "de", "pl", "zh")),
    OUTPUT_DIR.but(default="runs/analysis"),
    *EXPERIMENT_FLAGS,
)


def analyze(argv: Sequence[str]) -> None:
    """Study a model's language features, as the paper does. Each analysis writes JSON and a picture."""
    flags = Parser("langfir analyze", analyze.__doc__, ANALYZE_FLAGS).parse_args(argv)
    if not flags.sae and not flags.preset:
        raise ValueError("the analyses study an SAE's features; give --sae, which `langfir train-sae` can make")
    if not 0 < flags.threshold <= 1:
        raise ValueError(f"--threshold {flags.threshold}; use a share above 0, up to 1")
    for name in flags.analyses:
        _check_result(flags, name, [flags.data])
    experiments, grid = _prepare(flags, [flags.data], scores_text="sweeps" in flags.analyses)
    (with_tuning_languages,) = experiments.values()
    experiment = with_tuning_languages.only(flags.languages)

    layers = _layers_to_compare(flags, experiment, grid)
    layer = _layer_to_study(flags, experiment, layers)
    experiment.saes.at(layer, experiment.model)  # A layer without a fitting SAE is refused before any text is read.
    read_layers(experiment, [layer, *layers])

    runs = {
        "counts": lambda: analysis.feature_counts(experiment, layer, layers, flags.threshold),
        "dominance": lambda: analysis.dominance(experiment, layer, flags.threshold),
        "selectivity": lambda: analysis.selectivity(experiment, layer, flags.threshold),
        "ablation": lambda: analysis.directional_ablation(experiment, layers, flags.threshold),
        "sweeps": lambda: analysis.sweep(with_tuning_languages, flags.sweeps, grid, flags.tune_on, flags.languages),
    }
    for name in dict.fromkeys(flags.analyses):
        result = runs[name]()
        path = _save_result(result, flags, name)
        print(f"saved {path}, with its picture")


def _layers_to_compare(flags: argparse.Namespace, experiment: Experiment, grid: Grid) -> list[int]:
    """Return the SAEs' own layers; or the grid's, if the flags name some or every layer has an SAE."""
    sae_layers = experiment.saes.layers
    if flags.layers or flags.depths or not sae_layers:
        return grid.layers_of(experiment.model, sae_layers)
    return sae_layers


def _layer_to_study(flags: argparse.Namespace, experiment: Experiment, layers: Sequence[int]) -> int:
    if flags.layer is not None:
        return flags.layer
    ideal = percentile_layer(experiment.model, DEFAULT_DEPTH)
    return min(layers, key=lambda layer: abs(layer - ideal))


class PresetFlags(NamedTuple):
    """The values of the flags that `--preset` can fill in."""

    model: str | None
    sae: list[SAESource] | None
    sae_id: str | None
    absolute_scales: Sequence[float] | None


def resolve_preset(flags: argparse.Namespace) -> PresetFlags:
    """Return the model, SAEs and scales to use: those that the flags give, or else those of `--preset`."""
    if not flags.preset:
        return PresetFlags(flags.model, flags.sae, flags.sae_id, flags.absolute_scales)
    preset = PRESETS[flags.preset]
    # The preset's id belongs to its own SAEs, and its absolute scales would replace the user's --scales.
    preset_sae_id = None if flags.sae else preset.sae_id
    preset_scales = None if flags.scales else preset.absolute_scales
    return PresetFlags(
        model=flags.model or preset.model,
        sae=flags.sae or [preset.sae],
        sae_id=flags.sae_id or preset_sae_id,
        absolute_scales=flags.absolute_scales or preset_scales,
    )


def _prepare(
    flags: argparse.Namespace, sources: Sequence[str], scores_text: bool
) -> tuple[dict[str, Experiment], Grid]:
    """Return an experiment for each data set in `sources`, by its name, and the grid to search.

    All that can be wrong is found before the model is loaded. The language identifier is loaded only if `scores_text`.
    """
    resolved = resolve_preset(flags)
    if not resolved.model:
        raise ValueError(f"give --model, or --preset with one of {', '.join(PRESETS)}")
    if flags.sentences < 2:
        raise ValueError(f"--sentences {flags.sentences}; a direction takes 2 or more, and the paper uses 100")
    if flags.sae_id and not resolved.sae:
        raise ValueError("--sae_id names an SAE within --sae; give that too")
    prompt = prompt_template(flags.prompt or ("paper" if flags.preset else "default"))
    grid = _build_grid(flags, resolved.absolute_scales)
    for module in ("matplotlib", "sacrebleu", "sklearn"):
        require(module, "experiments")
    corpora = _read_corpora(flags, sources)
    cache_dir = flags.cache_dir or Path(flags.output_dir, "cache")
    check_not_read(cache_dir, *sources)
    check_folder(cache_dir, OWN_NAME)
    identifier = LanguageIdentifier(flags.language_id) if scores_text else None
    saes = LayerSAEs(resolved.sae, resolved.sae_id)

    model, tokenizer = load_model(resolved.model, flags.dtype, flags.device)
    experiments = {}
    for name, corpus in corpora.items():
        experiments[name] = Experiment(
            model,
            tokenizer,
            corpus,
            identifier,
            saes,
            cache_dir=cache_dir,
            max_new_tokens=flags.max_new_tokens,
            batch_size=flags.batch_size,
            prompt=prompt,
        )
    return experiments, grid


def _build_grid(flags: argparse.Namespace, absolute_scales: Sequence[float] | None) -> Grid:
    for relative, absolute in (("depths", "layers"), ("scales", "absolute_scales")):
        if getattr(flags, relative) and getattr(flags, absolute):
            raise ValueError(f"--{relative} and --{absolute} are both given; give one")
    axes = {axis.name: getattr(flags, axis.name) for axis in fields(Grid)}
    axes["absolute_scales"] = absolute_scales
    return replace(GRIDS[flags.grid], **{name: values for name, values in axes.items() if values})


def _read_corpora(flags: argparse.Namespace, sources: Sequence[str]) -> dict[str, dict[str, Splits]]:
    languages = [*flags.languages, *(flags.tune_on or ())]
    corpora = {}
    for source in sources:
        name = re.sub(r"\s+", " ", Path(source).resolve().name)
        corpora[name] = read_corpus(
            source, languages, sentences=flags.sentences, validation=flags.validation, test=flags.test, seed=flags.seed
        )
        for language, splits in corpora[name].items():
            english, translation = map(preview, splits.construction[0])
            print(f"Reading {name}, en-{language}. First pair: {english} -> {translation}", flush=True)
    if len(corpora) < len(sources):
        raise ValueError("two data sets have the same name; rename one folder")
    return corpora


def _check_result(flags: argparse.Namespace, name: str, sources: Sequence[str]) -> None:
    """Raise now what `_save_result` would raise after the long work."""
    check_output(Path(flags.output_dir, f"{name}.json"), RESULT, *sources)
    check_output(Path(flags.output_dir, f"{name}.png"), FIGURE)


def _save_result(result: Result, flags: argparse.Namespace, name: str) -> Path:
    """Write `result` to NAME.json and its picture to NAME.png, in `--output_dir`, and return the first path."""
    path = Path(flags.output_dir, f"{name}.json")
    result.settings.update(seed=flags.seed, language_id=Path(flags.language_id).name)
    result.save(path)
    plot(result, path.with_suffix(".png"))
    return path
