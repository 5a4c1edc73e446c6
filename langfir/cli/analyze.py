"""Study a model's language features, as the paper does. Each analysis writes JSON and a picture."""

import argparse
from collections.abc import Sequence

from acros_common.cli.parser import Parser
from langfir import analysis
from langfir.activations.layers import percentile_layer
from langfir.analysis.features import read_layers
from langfir.benchmark import Experiment, Grid
from langfir.cli.experiments import add_experiment_flags, check_result, prepare, save_result

ANALYSES = ("counts", "dominance", "selectivity", "ablation", "sweeps")
LANGUAGES = ("en", "pt", "de", "pl", "zh")
DEFAULT_DEPTH = 0.9


def main(argv: Sequence[str]) -> None:
    """Run `langfir analyze` with the arguments `argv`."""
    flags = _parse(argv)
    if not flags.sae and not flags.preset:
        raise ValueError("the analyses study an SAE's features; give --sae, which `langfir train-sae` can make")
    if not 0 < flags.threshold <= 1:
        raise ValueError(f"--threshold {flags.threshold}; use a share above 0, up to 1")
    for name in flags.analyses:
        check_result(flags, name, [flags.data])
    experiments, grid = prepare(flags, [flags.data], scores_text="sweeps" in flags.analyses)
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
        path = save_result(result, flags, name)
        print(f"saved {path}, with its picture")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="langfir analyze", description=__doc__)
    parser.add_argument("--data", required=True, help="As for `langfir benchmark`, but one data set.")
    parser.add_argument("--analyses", nargs="+", choices=ANALYSES, default=ANALYSES, help="Which to run.")
    parser.add_argument(
        "--sweeps", nargs="+", choices=analysis.SWEEPS, default=[*analysis.SWEEPS], help="What to vary."
    )
    parser.add_argument("--layer", type=int, help="Where features are studied; by default the SAE nearest 90%% depth.")
    parser.add_argument("--threshold", type=float, default=0.8, help="How often a feature must be active.")
    add_experiment_flags(parser, "runs/analysis", LANGUAGES)
    return parser.parse_args(argv)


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
