"""Compare steering methods on the paper's translation task. Run it again to resume."""

from collections.abc import Sequence
from pathlib import Path

from acros_common.atomic import write_text
from acros_common.cli.parser import Parser
from langfir.benchmark import LANGUAGES, best_vectors, markdown_report, run_benchmark
from langfir.benchmark.report import figure_table
from langfir.cli.experiments import add_experiment_flags, prepare, save_result
from langfir.methods.table import METHODS, WITH_SAE


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="langfir benchmark", description=__doc__)
    data = "Folders or Hub ids of FLORES, Tatoeba or WikiMatrix; or flores-plus, tatoeba, wikimatrix."
    parser.add_argument("--data", required=True, nargs="+", help=data)
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="By default all that the SAEs allow.")
    parser.add_argument("--save_vectors", action="store_true", help="Put each language's best in OUTPUT_DIR/vectors.")
    add_experiment_flags(parser, "runs/benchmark", LANGUAGES)
    flags = parser.parse_args(argv)

    experiments, grid = prepare(flags, flags.data, scores_text=True)
    if not flags.sae and not flags.methods:
        print(f"leaving out {', '.join(WITH_SAE)}, which need --sae; `langfir train-sae` makes one")
    result = run_benchmark(experiments, flags.methods, grid, flags.tune_on, flags.languages)
    path = save_result(result, flags, "results")
    write_text(path.with_suffix(".md"), markdown_report(result))
    print(f"ACC x BLEU\n{figure_table(result)}\nsaved {path}, with its tables (.md) and picture (.png)")
    if flags.save_vectors:
        name, experiment = next(iter(experiments.items()))
        for vector in best_vectors(experiment, result, name):
            print(f"{vector.method}: {vector.save_pretrained(Path(flags.output_dir, 'vectors'))}")
