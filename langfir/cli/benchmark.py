"""Compare steering methods on the paper's translation task. Run it again to resume."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from acros_common.cli.parser import Parser
from langfir.benchmark import LANGUAGES, best_vectors, markdown_report, run_benchmark
from langfir.benchmark.report import REPORT, figure_table
from langfir.cli.experiments import add_experiment_flags, check_result, prepare, save_result
from langfir.methods import METHODS, WITH_SAE
from langfir.vector.storage import check_room
from storage_acros import check_file, write_text


def main(argv: Sequence[str]) -> None:
    """Run `langfir benchmark` with the arguments `argv`."""
    flags = _parse(argv)
    check_result(flags, "results", flags.data)
    check_file(Path(flags.output_dir, "results.md"), REPORT)
    for language in flags.languages if flags.save_vectors else ():
        check_room(Path(flags.output_dir, "vectors"), language)
    experiments, grid = prepare(flags, flags.data, scores_text=True)
    first_name, first_experiment = next(iter(experiments.items()))
    if not first_experiment.saes and not flags.methods:
        print(f"leaving out {', '.join(WITH_SAE)}, which need --sae; `langfir train-sae` makes one")

    result = run_benchmark(experiments, flags.methods, grid, flags.tune_on, flags.languages)
    path = save_result(result, flags, "results")
    write_text(path.with_suffix(".md"), markdown_report(result), REPORT)
    print(f"ACC x BLEU\n{figure_table(result)}\nsaved {path}, with its tables (.md) and picture (.png)")

    if flags.save_vectors:
        for vector in best_vectors(first_experiment, result, first_name):
            vector_path = vector.save_pretrained(Path(flags.output_dir, "vectors"))
            print(f"{vector.method}: {vector_path}")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="langfir benchmark", description=__doc__)
    parser.add_argument(
        "--data",
        required=True,
        nargs="+",
        help="Folders or Hub ids of FLORES, Tatoeba or WikiMatrix; or flores-plus, tatoeba, wikimatrix.",
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="By default all that the SAEs allow.")
    parser.add_argument("--save_vectors", action="store_true", help="Put each language's best in OUTPUT_DIR/vectors.")
    add_experiment_flags(parser, "runs/benchmark", LANGUAGES)
    return parser.parse_args(argv)
