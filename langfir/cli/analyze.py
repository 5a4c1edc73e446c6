"""Study a model's language features, as the paper does. Each analysis writes JSON and a picture."""

from collections.abc import Sequence

from acros_common.cli.parser import Parser
from langfir import analysis
from langfir.activations.layers import layer_at
from langfir.analysis.features import read_layers
from langfir.cli.experiments import add_experiment_flags, prepare, save

ANALYSES = ("counts", "dominance", "selectivity", "ablation", "sweeps")
LANGUAGES = ("en", "pt", "de", "pl", "zh")
DEPTH = 0.9


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="langfir analyze", description=__doc__)
    parser.add_argument("--data", required=True, help="As for `langfir benchmark`, but one data set.")
    parser.add_argument("--analyses", nargs="+", choices=ANALYSES, default=ANALYSES, help="Which to run.")
    parser.add_argument(
        "--sweeps", nargs="+", choices=analysis.SWEEPS, default=[*analysis.SWEEPS], help="What to vary."
    )
    parser.add_argument("--layer", type=int, help="Where features are studied; by default the SAE nearest 90%% depth.")
    parser.add_argument("--threshold", type=float, default=0.8, help="How often a feature must be active.")
    add_experiment_flags(parser, "runs/analysis", LANGUAGES)
    flags = parser.parse_args(argv)

    if not flags.sae and not flags.preset:
        raise ValueError("the analyses study an SAE's features; give --sae, which `langfir train-sae` can make")
    if not 0 < flags.threshold <= 1:
        raise ValueError(f"--threshold {flags.threshold}; use a share above 0, up to 1")
    experiments, grid = prepare(flags, [flags.data], judged="sweeps" in flags.analyses)
    (with_tuning_languages,) = experiments.values()
    experiment = with_tuning_languages.only(flags.languages)
    model, saes = experiment.model, experiment.saes
    layers = grid.layers_of(model, saes.layers) if flags.layers or flags.depths or not saes.layers else saes.layers
    layer = min(layers, key=lambda other: abs(other - layer_at(model, DEPTH))) if flags.layer is None else flags.layer
    saes.at(layer, model)
    read_layers(experiment, [layer, *layers])
    runs = {
        "counts": lambda: analysis.feature_counts(experiment, layer, layers, flags.threshold),
        "dominance": lambda: analysis.dominance(experiment, layer, flags.threshold),
        "selectivity": lambda: analysis.selectivity(experiment, layer, flags.threshold),
        "ablation": lambda: analysis.directional_ablation(experiment, layers, flags.threshold),
        "sweeps": lambda: analysis.sweep(with_tuning_languages, flags.sweeps, grid, flags.tune_on, flags.languages),
    }
    for name in dict.fromkeys(flags.analyses):
        print(f"saved {save(runs[name](), flags, name)}, with its picture")
